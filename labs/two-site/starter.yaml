# A scenario to start from. Check it with `tailfault plan`, then play it with `tailfault run`.
# Quantities carry units, and paths are relative to this file.
version: 1

# Two sites in network namespaces, joined by the link `wan`. It needs no root and leaves nothing behind.
# `none` sends load alone, with no faults.
lab: two-site

# Times peak. It multiplies rates, doubles cameras, and speeds up a trace's busiest minute.
load: 2x

# With no `url`, a workload meets a simulated inference server.
workloads:
  cameras:
    kind: camera
    cameras: 8
    fps: 12
    deadline: 100ms            # a later answer is a miss
    timeout: 1s                # a later answer is a failure
    # frames: ./frames         # your JPEG or PNG files, in place of generated ones
    # url: http://127.0.0.1:8080
  chat:
    kind: llm
    rate: 5/s                  # the peak; or `trace: trace.csv`, to take it from a trace
    max_tokens: 256            # the simulated server streams that for about 4 s
    timeout: 120s              # for the whole answer
    # prompts: prompts.jsonl
    # url: http://127.0.0.1:8000
    # model: my-model

# Each fault gets windows of its own, shuffled among windows with no fault.
faults:
  slow: {kind: delay, link: wan, delay: 20ms, direction: forward}
  flap: {kind: link_flap, link: wan, down: 400ms}
  placebo: {kind: placebo, link: wan}        # if this is blamed, distrust the run
  # hole: {kind: mtu_mismatch, link: wan, mtu: 1280, icmp: false}
  # bloat: {kind: queue_bloat, link: wan, buffer: 200ms}
  # cut: {kind: protection_switch, link: wan, outage: 50ms, delay: 10ms}
  # flood: {kind: bulk_flood, link: wan, flows: 4}

# The run ends when every fault and SLO is decided; `tailfault plan` says how long that should take.
# schedule: {max_duration: 10min}            # by default 15min; or fix its length, as {blocks: 20}

# Only SLOs fail a run. Without `during`, one must hold under every fault too.
slos:
  - {workload: cameras, latency: {p95: 80ms, p99: 100ms}, deadline_misses: 1%, during: [control, slow]}
  - {workload: chat, ttft: {p95: 250ms}, tpot: {p95: 30ms}, failed: 2%, during: [control, slow]}
