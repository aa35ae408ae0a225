# TCP falls back on small segments once it suspects a black hole (tcp_mtu_probing=1).
kind: mtu_probing
