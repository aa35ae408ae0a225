# A small service on a rented server, reached through a tunnel. Most prompts fit one packet, and a few do not.
# The median is fine and p99 is not. Is it the tunnel's MTU or the neighbour, and does hedging or local serving help?
#
#   tailfault run labs/studies/vps-mtu.yaml
version: 1
lab: two-site
load: 2x
workloads:
  chat: {kind: llm, rate: 40/s, prompts: mostly-short.txt, max_tokens: 4, timeout: 1s}
faults:
  tunnel: {kind: mtu_mismatch, link: wan, mtu: 1400, icmp: false}
  neighbour: {kind: noisy_neighbour, link: wan, node: core, workers: 1}
builds:
  remote: {}
  local: {node: edge, simulator: {decode_step: 26ms}}    # beside the users, on a machine half as fast
mitigations:
  hedge-remote: {kind: hedge, after: 80ms, against: tunnel}
  hedge-local: {kind: hedge, after: 80ms, node: edge, simulator: {decode_step: 26ms}, against: tunnel}
schedule: {blocks: 13, window: 1.3s, washout: 0.3s}
slos:
  - {workload: chat, ttft: {p99: 200ms}}
