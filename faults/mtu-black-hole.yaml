# A tunnel that carries 1,280 bytes, behind a firewall that eats "fragmentation needed".
kind: mtu_mismatch
link: wan
mtu: 1280
icmp: false
