# edge --+            +== eth3: working ==+
#        +-- site-a --+                   +-- site-b -- core
# bulk --+            +== eth4: protect ==+
#
# The routes between the sites have metric 100, so that those which tailfault adds for a switch (metric 7) win.
name: two-site

topology:
  defaults:
    kind: linux
    image: busybox:stable
    cmd: sleep 2147483647
  groups:
    routers:
      sysctls:
        net.ipv4.ip_forward: 1
        # For a moment during a switch, one router is on the protect path and the other is not.
        net.ipv4.conf.all.rp_filter: 2
  nodes:
    edge:
      exec:
        - ip address add 198.18.1.2/24 dev eth1
        - ip route add 198.18.0.0/16 via 198.18.1.1
    bulk:
      exec:
        - ip address add 198.18.2.2/24 dev eth1
        - ip route add 198.18.0.0/16 via 198.18.2.1
    site-a:
      group: routers
      exec:
        - ip address add 198.18.1.1/24 dev eth1
        - ip address add 198.18.2.1/24 dev eth2
        - ip address add 198.18.100.1/30 dev eth3
        - ip address add 198.18.101.1/30 dev eth4
        - ip route add 198.18.3.0/24 via 198.18.100.2 metric 100
    site-b:
      group: routers
      exec:
        - ip address add 198.18.3.1/24 dev eth1
        - ip address add 198.18.100.2/30 dev eth3
        - ip address add 198.18.101.2/30 dev eth4
        - ip route add 198.18.1.0/24 via 198.18.100.1 metric 100
        - ip route add 198.18.2.0/24 via 198.18.100.1 metric 100
    core:
      exec:
        - ip address add 198.18.3.2/24 dev eth1
        - ip route add 198.18.0.0/16 via 198.18.3.1
  links:
    - {endpoints: ["edge:eth1", "site-a:eth1"], mtu: 1500}
    - {endpoints: ["bulk:eth1", "site-a:eth2"], mtu: 1500}
    - {endpoints: ["site-a:eth3", "site-b:eth3"], mtu: 1500}
    - {endpoints: ["site-a:eth4", "site-b:eth4"], mtu: 1500}
    - {endpoints: ["site-b:eth1", "core:eth1"], mtu: 1500}
