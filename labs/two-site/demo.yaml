# What `tailfault demo` runs.
version: 1
lab: two-site
load: 2x
workloads:
  cameras: gate-cameras
  chat: {kind: llm, rate: 5/s, max_tokens: 200}
faults:
  black-hole: mtu-black-hole
  bloat: bufferbloat
  flap: short-flap
  fibre-cut: fibre-cut
  flood: replication-flood
  placebo: {kind: placebo, link: wan}
# It ends as soon as every fault and SLO is decided. These faults bite at once, so short windows will do.
schedule: {window: 0.8s, washout: 0.3s, max_duration: 100s}
slos:
  - {workload: cameras, latency: {p99: 100ms}, deadline_misses: 1%}
  - {workload: chat, ttft: {p95: 500ms}}
