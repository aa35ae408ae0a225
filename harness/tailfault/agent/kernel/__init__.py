"""The kernel's networking, as netlink spells it: interfaces, routes, qdiscs, nftables and packet queues."""
