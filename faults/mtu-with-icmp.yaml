# The same narrow tunnel, but path MTU discovery works, so it should cost little.
kind: mtu_mismatch
link: wan
mtu: 1280
icmp: true
