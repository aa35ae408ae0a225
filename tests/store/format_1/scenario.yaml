version: 1
name: format1
seed: 1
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
    replication:
      from: bulk
      to: router-a
      buffer: 12ms
    wan:
      from: router-a
      to: router-b
      rate: 100Mbit/s
      buffer: 12ms
      protect: protect
    protect:
      from: router-a
      to: router-b
      rate: 100Mbit/s
      buffer: 12ms
    service:
      from: router-b
      to: core
      buffer: 12ms
  generators: edge
  services: core
  flood:
    from: bulk
    to: core
  congestion_control: cubic
load: 1x
workers: 1
workloads:
  cameras:
    kind: camera
    timeout: 1s
    deadline: 100ms
    headers: {}
    cameras: 2
    fps: 10.0
    sync: staggered
    model: default
    input_name: image
    protocol: json
    datatype: BYTES
    memory: 128MB
  chat:
    kind: llm
    timeout: 30s
    headers: {}
    rate: 10/s
    arrivals: constant
    model: default
    api: chat
    max_tokens: 4
  rag:
    kind: pipeline
    timeout: 30s
    rate: 10/s
    arrivals: constant
    stages:
      auth:
        timeout: 5s
        headers: {}
        fan_out: 1
        retries: 0
      search:
        timeout: 5s
        headers: {}
        fan_out: 2
        retries: 0
faults:
  slow:
    kind: delay
    link: wan
    direction: forward
    scope: []
    delay: 100ms
    jitter: 0us
    loss: 0%
schedule:
  blocks: 5
  window: 500ms
  washout: 400ms
  warmup: 500ms
  timeline: []
slos:
- workload: cameras
  latency:
    p50: 80ms
  during: []
abort_if: []
simulator:
  prefill_speed: 1000000/s
  prefill_chunk: 16384
  decode_step: 13ms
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
