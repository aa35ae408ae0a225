"""Makes a namespace lab's networks, cables and routes, from inside the lab."""

import contextlib
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from tailfault.agent.kernel import links, matches, nftables
from tailfault.agent.kernel.netlink import ROUTE, Netlink
from tailfault.agent.kernel.qdiscs import Bottleneck, Qdiscs
from tailfault.labs import plumbing, wiring
from tailfault.labs.wiring import Cable
from tailfault.nodes import namespaces

_SYSCTLS = {
    "ipv4/ip_forward": "1",
    "ipv4/conf/all/rp_filter": "0",  # the two ends of a protection switch don't move in the same instant
    "ipv4/conf/default/rp_filter": "0",
    "ipv4/tcp_no_metrics_save": "1",  # else one window's losses slow the next windows' connections
    "ipv4/tcp_mtu_probing": "0",
    "ipv4/icmp_ratelimit": "0",
    "ipv6/conf/default/disable_ipv6": "1",
}
_MUZZLES: list[nftables.Tables] = []
"""The kernel deletes a table when its socket closes, so these stay for as long as the lab."""


class Builder:
    def __init__(self, nodes: Sequence[str], congestion_control: str) -> None:
        self.networks = {node: _new_network() for node in nodes}
        self.congestion_control = _if_available(congestion_control)

    def wire(self, cables: Sequence[Cable]) -> None:
        for cable in cables:
            with self._inside(cable.ends[0]) as kernel:
                near, far = (_veth_end(cable, node) for node in cable.ends)
                plumbing.add_veth(kernel, near, far, self.networks[cable.ends[1]])
        for node in self.networks:
            own = [cable for cable in cables if node in cable.ends]
            with self._inside(node) as kernel:
                links.set_state(kernel, "lo", is_up=True)
                for cable in own:
                    self._plug(kernel, node, cable)
                if not all(cable.icmp for cable in own):
                    _muzzle()
                for subnet, cable in wiring.routes(node, cables).items():
                    gateway = cable.address(cable.other_end(node))
                    plumbing.add_route(kernel, subnet, cable.name, gateway, self.congestion_control)

    def _plug(self, kernel: Netlink, node: str, cable: Cable) -> None:
        peer, mtu = cable.other_end(node), cable.mtu(node)
        # One segment a packet, as on a wire: veth lets a GSO packet past its MTU, and loses it whole.
        plumbing.send_single_segments(kernel, cable.name)
        links.set_state(kernel, cable.name, is_up=True)
        plumbing.add_address(kernel, cable.name, cable.address(node), prefix_bits=24)
        # ARP asks only once a second, which would stretch every outage.
        plumbing.pin_neighbour(kernel, cable.name, cable.address(peer), cable.hardware_address(peer))
        plumbing.add_route(kernel, f"{cable.address(peer)}/32", cable.name, None, self.congestion_control)
        if cable.bits_per_s:
            bytes_per_s = int(cable.bits_per_s / 8)
            limit = max(int(bytes_per_s * cable.buffer_s), 4 * mtu)
            with contextlib.closing(Qdiscs()) as qdiscs:
                qdiscs.set_bottleneck(cable.name, Bottleneck(bytes_per_s, limit), mtu)

    def _inside(self, node: str) -> "contextlib.closing[Netlink]":
        namespaces.join(self.networks[node])
        return contextlib.closing(Netlink(ROUTE))


def _veth_end(cable: Cable, node: str) -> plumbing.VethEnd:
    # Different indexes at the two ends make the kernel report a carrier at once, not within a second.
    index = 1000 + 2 * cable.number + cable.ends.index(node)
    return plumbing.VethEnd(cable.name, index, cable.hardware_address(node), cable.mtu(node))


def _muzzle() -> None:
    """Keeps the node that we are in from sending "fragmentation needed"."""
    tables, family = nftables.Tables("lab"), nftables.INET
    _MUZZLES.append(tables)
    tables.open(family)
    chain = tables.new_chain(family, "muzzle", nftables.Hook(family, nftables.OUTPUT, 0))
    tables.commit([chain, tables.new_rule(family, "muzzle", matches.FRAGMENTATION_NEEDED + matches.DROP)])


def _new_network() -> int:
    namespaces.unshare(namespaces.NETWORK)
    for name, value in _SYSCTLS.items():
        with contextlib.suppress(FileNotFoundError):
            Path("/proc/sys/net", name).write_text(value)
    return os.open("/proc/self/ns/net", os.O_RDONLY)


def _if_available(congestion_control: str) -> str:
    """The one asked for, or else the kernel's default. The run records which."""
    with socket.socket() as probe:
        with contextlib.suppress(OSError):
            probe.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, congestion_control.encode())
        return probe.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\0").decode()
