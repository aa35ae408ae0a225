"""Makes a namespace lab's networks, cables and routes, from inside the lab."""

import contextlib
import os
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from pyroute2 import IPRoute

from tailfault.agent import matches, nftables
from tailfault.agent.network import KERNEL_ERRORS, LAB_ROUTE_METRIC
from tailfault.agent.qdiscs import Bottleneck, Qdiscs
from tailfault.labs import wiring
from tailfault.labs.wiring import Cable
from tailfault.nodes import namespaces

__all__ = ["KERNEL_ERRORS", "Builder"]

_PERMANENT = 0x80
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
            near, far = (self._end(cable, node) for node in cable.ends)
            with self._inside(cable.ends[0]) as route:
                route.link(
                    "add", kind="veth", peer={**far, "net_ns_fd": self.networks[cable.ends[1]]}, **near
                )
        for node in self.networks:
            with self._inside(node) as route:
                route.link("set", index=socket.if_nametoindex("lo"), state="up")
                for cable in cables:
                    if node in cable.ends:
                        self._plug(route, node, cable)
                if any(node in cable.ends and not cable.icmp for cable in cables):
                    _muzzle()
                for subnet, cable in wiring.routes(node, cables).items():
                    self._route(route, subnet, gateway=cable.address(cable.other_end(node)))

    def _end(self, cable: Cable, node: str) -> dict[str, object]:
        # Different indexes at the two ends make the kernel report a carrier at once, not within a second.
        index = 1000 + 2 * cable.number + cable.ends.index(node)
        return {"ifname": cable.name, "address": cable.hardware_address(node), "index": index}

    def _plug(self, route: IPRoute, node: str, cable: Cable) -> None:
        index, peer = socket.if_nametoindex(cable.name), cable.other_end(node)
        mtu = cable.mtu(node)
        # One segment a packet, as on a wire: veth lets a GSO packet past its MTU, and loses it whole.
        route.link("set", index=index, state="up", mtu=mtu, gso_max_segs=1)
        route.addr("add", index=index, address=cable.address(node), prefixlen=24)
        # ARP asks only once a second, which would stretch every outage.
        neighbour = {"dst": cable.address(peer), "lladdr": cable.hardware_address(peer)}
        route.neigh("replace", ifindex=index, state=_PERMANENT, **neighbour)
        self._route(route, f"{cable.address(peer)}/32", oif=index, scope="link")
        if cable.bits_per_s:
            bytes_per_s = int(cable.bits_per_s / 8)
            limit = max(int(bytes_per_s * cable.buffer_s), 4 * mtu)
            with contextlib.closing(Qdiscs()) as qdiscs:
                qdiscs.set_bottleneck(cable.name, Bottleneck(bytes_per_s, limit), mtu)

    def _route(self, route: IPRoute, destination: str, **way: object) -> None:
        # Only the first namespace may make any algorithm its default, so routes pin it instead.
        metrics = {"cc_algo": self.congestion_control}
        route.route("add", dst=destination, priority=LAB_ROUTE_METRIC, metrics=metrics, **way)

    @contextlib.contextmanager
    def _inside(self, node: str) -> Iterator[IPRoute]:
        namespaces.join(self.networks[node])
        with IPRoute() as route:
            yield route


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
