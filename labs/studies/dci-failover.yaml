# Chat is served from a second site. The working fibre is cut, and traffic moves to a protect path that is about
# 2,000 km longer and half as fast. Does it stay within budget there, with and without replication traffic?
#
#   tailfault run labs/studies/dci-failover.yaml      the requests
#   tailfault check labs/studies/dci-failover.yaml    the path alone
version: 1
lab: two-site
load: 2x
workloads:
  chat: short-chat
faults:
  cut: {preset: fibre-cut, rate: 50Mbit/s}
  replication: replication-flood
pairs: [[cut, replication]]
schedule: {blocks: 14, window: 2s, washout: 0.5s}
path:
  latency: 20ms
  outage: 100ms
  protect: {latency: 50ms}
slos:
  # The tail beyond p95 belongs to the requests that meet the cut itself.
  - {workload: chat, ttft: {p95: 150ms, p99: 500ms}, failed: 1%}
