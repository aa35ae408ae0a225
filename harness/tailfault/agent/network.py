"""The node's interfaces and routes: reading them, and the few ways in which the agent changes them."""

from __future__ import annotations

import os
import socket
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from tailfault.agent import links, netlink
from tailfault.agent.changes import ChangeError
from tailfault.agent.qdiscs import Qdiscs

KERNEL_ERRORS = (OSError, NetlinkError, ChangeError)
"""All that a call into the kernel may raise."""

REROUTE_METRIC = 7
LAB_ROUTE_METRIC = 100

_UP = 1
_BY_KERNEL, _LOCAL_TABLE = 2, 255


class Network:
    def __init__(self) -> None:
        self._route = IPRoute()
        self._plain = netlink.Netlink(netlink.ROUTE)
        self.qdiscs = Qdiscs()

    def interfaces(self) -> dict[str, links.Interface]:
        return links.interfaces(self._plain)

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
        """Whether this interface, or its bridge or bond, holds the address or is the way to it."""
        try:
            way = self._route.route("get", dst=address)[0].get("RTA_OIF")
        except NetlinkError:
            way = None
        holder = self.holder_of(address)
        index = socket.if_nametoindex(name)
        while index and index != way and socket.if_indextoname(index) != holder:
            index = self._route.get_links(index)[0].get("IFLA_MASTER")
        return bool(index)

    def addresses_and_routes(self, name: str) -> list[str]:
        """A fact a line."""
        addresses = [f"{name} has address {address}" for address in self.interfaces()[name].addresses]
        return addresses + [f"{name} has a {route}" for route in self._routes_through(name)]

    def _routes_through(self, name: str) -> list[str]:
        """In words, for comparing and for messages."""
        index = socket.if_nametoindex(name)
        return [
            f"route to {row.get('RTA_DST') or 'default'}/{row['dst_len']}"
            f" via {row.get('RTA_GATEWAY') or name} (table {row.get('RTA_TABLE')},"
            f" metric {row.get('RTA_PRIORITY') or 0})"
            for family in (socket.AF_INET, socket.AF_INET6)
            for row in self._route.get_routes(family=family)
            if row.get("RTA_OIF") == index and row.get("RTA_TABLE") != _LOCAL_TABLE
            # The kernel brings its own IPv6 routes back by itself, in its own time.
            if family == socket.AF_INET or row["proto"] != _BY_KERNEL
        ]


def can_forget_path_mtus() -> bool:
    return os.access(_flush_switch("ipv4"), os.W_OK)


def forget_path_mtus() -> None:
    for version in ("ipv4", "ipv6"):
        if _flush_switch(version).exists():
            _flush_switch(version).write_text("1")


def can_write_sysctl(name: str) -> bool:
    return os.access(_sysctl(name), os.W_OK)


def read_sysctl(name: str) -> int:
    return int(_sysctl(name).read_text())


def write_sysctl(name: str, value: int) -> None:
    _sysctl(name).write_text(str(value))


def _flush_switch(version: str) -> Path:
    return _sysctl(f"net.{version}.route.flush")


def _sysctl(name: str) -> Path:
    """A sidecar's own /proc/sys is read-only, so it is given this part of it in another place."""
    return Path(os.environ.get("TAILFAULT_NET_SYSCTLS", "/proc/sys/net"), *name.split(".")[1:])
