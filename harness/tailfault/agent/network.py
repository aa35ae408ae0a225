"""The node's interfaces and routes: reading them, and the few ways in which the agent changes them."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from dataclasses import dataclass
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from tailfault.agent import netlink
from tailfault.agent.changes import ChangeError
from tailfault.agent.qdiscs import Qdiscs

KERNEL_ERRORS = (OSError, NetlinkError, ChangeError)
"""All that a call into the kernel may raise."""

REROUTE_METRIC = 7
LAB_ROUTE_METRIC = 100

_UP = 1
_NEW_ADDRESS, _NEW_ROUTE, _NEW_NEIGHBOUR = 20, 24, 28
_BY_KERNEL, _BY_ADVERTISEMENT = 2, 9
_ON_LINK, _CLONED, _PERMANENT = 0x4, 0x200, 0x80
_UNIVERSE = 0


@dataclass(frozen=True)
class Interface:
    name: str
    index: int
    mtu: int
    is_up: bool
    queue_length: int
    addresses: tuple[str, ...]
    """With their prefix lengths; link-local ones are left out."""


class Network:
    def __init__(self) -> None:
        self._route = IPRoute()
        self._raw = netlink.Netlink(netlink.ROUTE)
        self.qdiscs = Qdiscs()

    def interfaces(self) -> dict[str, Interface]:
        addresses: dict[int, list[str]] = {}
        for row in self._route.get_addr():
            if row["scope"] == _UNIVERSE:
                address = row.get("IFA_LOCAL") or row.get("IFA_ADDRESS")
                addresses.setdefault(row["index"], []).append(f"{address}/{row['prefixlen']}")
        return {
            link.get("IFLA_IFNAME"): Interface(
                name=link.get("IFLA_IFNAME"),
                index=link["index"],
                mtu=link.get("IFLA_MTU"),
                is_up=bool(link["flags"] & _UP),
                queue_length=link.get("IFLA_TXQLEN"),
                addresses=tuple(addresses.get(link["index"], ())),
            )
            for link in self._route.get_links()
        }

    def mtu(self, name: str) -> int:
        return int(self._route.get_links(socket.if_nametoindex(name))[0].get("IFLA_MTU"))

    def is_up(self, name: str) -> bool:
        return bool(self._route.get_links(socket.if_nametoindex(name))[0]["flags"] & _UP)

    def set_link(self, name: str, **settings: object) -> None:
        self._route.link("set", index=socket.if_nametoindex(name), **settings)

    def add_lane(self, name: str) -> None:
        """An ifb: a device that only queues what is sent through it, then puts it back on its way."""
        self._route.link("add", ifname=name, kind="ifb", txqlen=1000)
        self.set_link(name, state="up")

    def delete_link(self, name: str) -> None:
        self._route.link("del", index=socket.if_nametoindex(name))

    def reroute(self, command: str, destination: str, gateway: str) -> None:
        self._route.route(command, dst=destination, gateway=gateway, priority=REROUTE_METRIC)

    def gateway_to(self, address: str) -> str | None:
        gateway: str | None = self._route.route("get", dst=address)[0].get("RTA_GATEWAY")
        return gateway

    def holder_of(self, address: str) -> str | None:
        """The interface that has this address."""
        for interface in self.interfaces().values():
            if any(held.partition("/")[0] == address for held in interface.addresses):
                return interface.name
        return None

    def depends_on(self, address: str, name: str) -> bool:
        """Whether this interface holds the address, or is the way to it."""
        try:
            way = self._route.route("get", dst=address)[0].get("RTA_OIF")
        except NetlinkError:
            way = None
        return way == socket.if_nametoindex(name) or self.holder_of(address) == name

    def routes_through(self, name: str) -> list[str]:
        """In words, for comparing and for messages."""
        index = socket.if_nametoindex(name)
        return [
            f"route to {row.get('RTA_DST') or 'default'}/{row['dst_len']}"
            f" via {row.get('RTA_GATEWAY') or name} (table {row.get('RTA_TABLE')},"
            f" metric {row.get('RTA_PRIORITY') or 0})"
            for family in (socket.AF_INET, socket.AF_INET6)
            for row in self._route.get_routes(family=family)
            if row.get("RTA_OIF") == index and row["proto"] not in (_BY_KERNEL, _BY_ADVERTISEMENT)
        ]

    def lost_when_down(self, name: str) -> list[tuple[int, str]]:
        """The kernel's own messages for the addresses, routes and neighbours that going down loses."""
        index = socket.if_nametoindex(name)
        addresses = [
            (_NEW_ADDRESS, row)
            for row in self._raw.dump(_NEW_ADDRESS + 2, struct.pack("B7x", socket.AF_INET6))
            if struct.unpack_from("=I", row, 4)[0] == index
        ]
        neighbours = [
            (_NEW_NEIGHBOUR, row)
            for row in self._raw.dump(_NEW_NEIGHBOUR + 2, bytes(12))
            if struct.unpack_from("=iH", row, 4) == (index, _PERMANENT)
        ]
        rows = self._raw.dump(_NEW_ROUTE + 2, bytes(12))
        # Routes on the link come first, since a gateway must be reachable before it can be named.
        routes = sorted((row for row in rows if _is_lost_route(row, index)), key=_has_gateway)
        lost = [*addresses, *neighbours, *((_NEW_ROUTE, _without_state(row)) for row in routes)]
        return [(kind, row.hex()) for kind, row in lost]

    def put_back(self, lost: list[tuple[int, str]]) -> None:
        """What is refused, other than for being there already, shows in the comparison with the snapshot."""
        for kind, row in lost:
            flags = netlink.CREATE | (netlink.REPLACE if kind == _NEW_NEIGHBOUR else netlink.APPEND)
            with contextlib.suppress(OSError):
                self._raw.request(kind, flags, bytes.fromhex(row))


def can_forget_path_mtus() -> bool:
    return os.access("/proc/sys/net/ipv4/route/flush", os.W_OK)


def forget_path_mtus() -> None:
    for version in ("ipv4", "ipv6"):
        flush = Path(f"/proc/sys/net/{version}/route/flush")
        if flush.exists():
            flush.write_text("1")


def _is_lost_route(row: bytes, index: int) -> bool:
    protocol, flags = struct.unpack_from("=5xB2xI", row)
    fields = netlink.attributes(row[12:])
    is_multipath = 9 in fields
    through_here = is_multipath or fields.get(4) == struct.pack("=I", index)
    return through_here and protocol not in (_BY_KERNEL, _BY_ADVERTISEMENT) and not flags & _CLONED


def _has_gateway(row: bytes) -> bool:
    return bool({5, 9} & set(netlink.attributes(row[12:])))


def _without_state(row: bytes) -> bytes:
    """A route's flags tell of its link's state, and the kernel refuses them in a request."""
    return row[:8] + struct.pack("=I", struct.unpack_from("=I", row, 8)[0] & _ON_LINK) + row[12:]
