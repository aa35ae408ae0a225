version: 1
name: wide
seed: 3
lab:
  kind: namespaces
  name: two-site
  nodes:
  - edge
  - bulk
  - router-a
  - router-b
  - core
  links:
    access:
      from: edge
      to: router-a
      buffer: 12ms
      mtu: 1500
      icmp: true
    replication:
      from: bulk
      to: router-a
      buffer: 12ms
      mtu: 1500
      icmp: true
    wan:
      from: router-a
      to: router-b
      rate: 100Mbit/s
      buffer: 12ms
      protect: protect
      mtu: 1500
      icmp: true
    protect:
      from: router-a
      to: router-b
      rate: 100Mbit/s
      buffer: 12ms
      mtu: 1500
      icmp: true
    service:
      from: router-b
      to: core
      buffer: 12ms
      mtu: 1500
      icmp: true
  generators: edge
  services: core
  flood:
    from: bulk
    to: core
  congestion_control: cubic
load: 2x
workers: 1
workloads:
  cameras:
    kind: camera
    timeout: 1s
    deadline: 150ms
    headers: {}
    cameras: 2
    fps: 4.0
    sync: staggered
    model: default
    input_name: image
    protocol: json
    datatype: BYTES
    memory: 128MB
  chat:
    kind: llm
    timeout: 5s
    headers: {}
    rate: 3/s
    arrivals: constant
    model: default
    api: chat
    max_tokens: 4
  rag:
    kind: pipeline
    timeout: 30s
    rate: 2/s
    arrivals: constant
    stages:
      auth:
        timeout: 5s
        headers: {}
        fan_out: 1
        retries: 1
      search:
        timeout: 2s
        headers: {}
        fan_out: 2
        retries: 0
faults:
  slow:
    kind: delay
    link: wan
    direction: both
    scope:
    - workload: cameras
    delay: 120ms
    jitter: 2ms
    loss: 0%
  nothing:
    kind: placebo
    link: wan
    direction: both
    scope: []
pairs: []
mitigations:
  hedging:
    headers: {}
    kind: hedge
    against:
    - slow
    after: 60ms
    workloads:
    - cameras
    copies: 1
builds: {}
schedule:
  blocks: 6
  window: 500ms
  washout: 400ms
  warmup: 500ms
  timeline: []
slos:
- workload: cameras
  latency:
    p50: 150ms
  deadline_misses: 20%
  during:
  - control
  - slow
- workload: chat
  ttft:
    p50: 1s
  failed: 50%
  during:
  - control
abort_if:
- failed: 90%
  over: 10s
simulator:
  prefill_speed: 1000000/s
  prefill_chunk: 16384
  decode_step: 10ms
  decode_step_per_request: 50us
  max_batch: 256
  max_queue: 1024
  context_limit: 32768
  answer_tokens: 64
  prefix_cache: true
  vision_batch_time: 14ms
  vision_frame_time: 500us
  vision_max_batch: 32
  vision_max_queue: 512
telemetry:
  nodes: []
  prometheus: {}
  price:
    per_hour: 2.5
    currency: EUR
