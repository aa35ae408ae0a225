lab: {kind: ship}
workloads:
  buoys: {kind: buoys, buoys: 50, timeout: 2s}
faults:
  handover: {kind: handover, link: sky, further: 50ms}
schedule:
  duration: 5s
  timeline: [{fault: handover, at: 3s, for: 1s}]
