# What `tailfault demo` runs. Its chat answers are short, so that it ends within 150 s.
version: 1
lab: two-site
load: 2x
workloads:
  cameras: gate-cameras
  chat: short-chat
faults:
  black-hole: mtu-black-hole
  bloat: bufferbloat
  flap: short-flap
  fibre-cut: fibre-cut
  flood: replication-flood
  placebo: {kind: placebo, link: wan}
schedule: {blocks: 8, window: 1.4s, washout: 0.5s, warmup: 1s}
slos:
  - {workload: cameras, latency: {p99: 100ms}, deadline_misses: 1%}
  - {workload: chat, ttft: {p99: 250ms}}
