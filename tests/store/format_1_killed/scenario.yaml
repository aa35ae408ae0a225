version: 1
name: many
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
load: 1x
workers: 2
workloads:
  cameras:
    kind: camera
    timeout: 1s
    deadline: 150ms
    headers: {}
    cameras: 2
    fps: 5.0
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
    rate: 4/s
    arrivals: constant
    model: default
    api: chat
    max_tokens: 4
  health:
    kind: http
    timeout: 1s
    headers:
      X-Team: video
    rate: 5/s
    method: GET
    expect:
    - 200
faults:
  slow:
    kind: delay
    link: wan
    direction: forward
    scope: []
    delay: 100ms
    jitter: 0us
    loss: 0%
  hole:
    kind: mtu_mismatch
    link: wan
    direction: both
    scope: []
    mtu: 1400
    icmp: false
  bloat:
    kind: queue_bloat
    link: wan
    direction: forward
    scope: []
    buffer: 100ms
    filler: true
  flap:
    kind: link_flap
    link: wan
    direction: both
    scope: []
    count: 2
    down: 200ms
    cut_control: false
  cut:
    kind: protection_switch
    link: wan
    direction: both
    scope: []
    outage: 50ms
    hold_off: 0us
    delay: 10ms
    jitter: 0us
    revertive: true
    revert_outage: 20ms
  flood:
    kind: bulk_flood
    link: wan
    direction: forward
    scope: []
    protocol: udp
    flows: 4
    congestion_control: cubic
    rate: 20Mbit/s
  lossy:
    kind: loss
    link: wan
    direction: forward
    scope: []
    loss: 2%
  thin:
    kind: bandwidth
    link: wan
    direction: forward
    scope: []
    rate: 10Mbit/s
    buffer: 50ms
  split:
    kind: partition
    link: wan
    direction: both
    scope: []
pairs: []
mitigations: {}
builds: {}
schedule:
  washout: 1s
  duration: 60s
  timeline:
  - fault: slow
    at: 1s
    for: 1s
  - fault: hole
    at: 10s
    for: 3s
  - fault: bloat
    at: 15s
    for: 3s
  - fault: flap
    at: 20s
    for: 3s
  - fault: cut
    at: 25s
    for: 3s
  - fault: flood
    at: 30s
    for: 3s
  - fault: lossy
    at: 35s
    for: 3s
  - fault: thin
    at: 40s
    for: 3s
  - fault: split
    at: 45s
    for: 3s
slos:
- workload: cameras
  latency:
    p99: 500ms
  jitter:
    p50: 50ms
  during: []
- workload: chat
  tpot:
    p50: 100ms
  max_gap:
    p99: 1s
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
telemetry:
  nodes: []
  prometheus: {}
