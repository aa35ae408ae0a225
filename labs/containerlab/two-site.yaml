# The five main faults between two sites. The fibre cut really moves the routes to the protect path.
version: 1
lab:
  kind: containerlab
  file: two-site.clab.yml
  links:
    wan:
      link: site-a:eth3
      rate: 100Mbit/s
      protect:
        link: site-a:eth4
        routes:
          site-a: {via: 198.18.101.2, to: [198.18.3.0/24]}
          site-b: {via: 198.18.101.1, to: [198.18.1.0/24, 198.18.2.0/24]}
  generators: edge
  services: core
  flood: {from: bulk, to: core}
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
