# A port's gate cameras and their telemetry share one uplink with model updates that offer three times its rate.
# How far do a class of their own, or throttled updates, cut p99 and p99.9, and what do the updates lose?
#
#   tailfault run labs/studies/port-gate.yaml
version: 1
lab:
  kind: namespaces
  name: port
  nodes: [gates, depot, switch, router, centre]
  links:
    gates: {from: gates, to: switch}
    depot: {from: depot, to: switch}
    uplink: {from: switch, to: router, rate: 30Mbit/s, buffer: 100ms}
    centre: {from: router, to: centre}
  generators: gates
  services: centre
  flood: {from: depot, to: centre}
load: 2x
workloads:
  cameras: {preset: gate-cameras, cameras: 4, fps: 20, frame_size: 4kB, sync: burst}
  telemetry: {kind: http, rate: 80/s, timeout: 1s}
faults:
  updates: {kind: bulk_flood, link: uplink, flows: 6, rate: 90Mbit/s, congestion_control: cubic}
mitigations:
  classes: {kind: service_class, buffer: 30ms}
  throttle: {kind: throttle, rate: 15Mbit/s}
  reactive: {kind: throttle, rate: 15Mbit/s, when: slo}
schedule: {blocks: 13, window: 1.5s, washout: 0.5s}
slos:
  - {workload: cameras, latency: {p99: 100ms}, during: [control, updates with classes]}
  - {workload: telemetry, latency: {p99: 50ms}, during: [control, updates with classes]}
