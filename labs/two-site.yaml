# Two sites joined by a working path and a protect path.
#
#   edge (generators) --+              +==== wan ====+
#                       +-- router-a --+             +-- router-b -- core (services, flood sink)
#   bulk (flood source) +              +== protect ==+
#
# To change it, copy this file and name the copy in your scenario: `lab: my-sites.yaml`.
kind: namespaces
name: two-site
nodes: [edge, bulk, router-a, router-b, core]
links:
  access: {from: edge, to: router-a}
  replication: {from: bulk, to: router-a}
  wan: {from: router-a, to: router-b, rate: 100Mbit/s, buffer: 12ms, protect: protect}
  protect: {from: router-a, to: router-b, rate: 100Mbit/s, buffer: 12ms}
  service: {from: router-b, to: core}
generators: edge
services: core
flood: {from: bulk, to: core}
congestion_control: cubic
