# New connections start with small segments and probe for larger ones (tcp_mtu_probing=2).
kind: mtu_probing
always: true
