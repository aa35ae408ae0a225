# The five main faults between two plain services on one network, with no router between them.
version: 1
lab:
  kind: compose
  file: compose.yaml
  links:
    wan: {link: app->model, rate: 100Mbit/s}
  generators: app
  services: model
load: 2x
workloads:
  cameras: gate-cameras
faults:
  black-hole: mtu-black-hole
  bloat: bufferbloat
  flap: short-flap
  fibre-cut: fibre-cut
  # A virtual link carries all that the processor can copy, so the flood brings a bottleneck to fill.
  flood: {preset: replication-flood, bottleneck: 100Mbit/s}
  placebo: {kind: placebo, link: wan}
schedule: {blocks: 8, window: 1.4s, washout: 0.5s, warmup: 1s}
