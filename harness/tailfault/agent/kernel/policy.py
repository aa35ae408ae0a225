"""Routing for chosen flows: rules that lead them to a table of our own. The node's tables are only read."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
import struct
from collections.abc import Iterator, Sequence

from tailfault.agent.changes import ChangeError, Selector
from tailfault.agent.kernel import netlink
from tailfault.agent.kernel.netlink import attribute, attributes, text
from tailfault.agent.kernel.routes import (
    CLONED,
    DELETE_ROUTE,
    DESTINATION,
    FAMILIES,
    GATEWAY,
    GET_ROUTE,
    MAIN_TABLE,
    NEW_ROUTE,
    NUMBER,
    OUT_INTERFACE,
    TABLE,
    RouteEntry,
    listed,
    number_in,
)

PRIORITY = 32_765
"""Just before the main table's rule, so that the operator's own rules still come first."""

_NEW_RULE, _DELETE_RULE, _GET_RULE = 32, 33, 34
_SOURCE, _IN_NAME, _RULE_PRIORITY, _SOURCE_PORTS, _DESTINATION_PORTS = 2, 3, 6, 23, 24
_METRICS, _CACHE_INFO, _NEXTHOP_ID = 8, 12, 30
_LOCKS, _MTU, _ADVERTISED_MSS = 1, 2, 8
_LOOK_UP = 1
_HEADER_BYTES: dict[int, int] = {socket.AF_INET: 40, socket.AF_INET6: 60}
_USUAL_MTU = 1500
_MOST_ROUTES = 500


class PolicyTable:
    def __init__(self, number: int) -> None:
        self.number = number
        self._socket = netlink.Netlink(netlink.ROUTE)

    def close(self) -> None:
        self._socket.close()

    def fill(self, routes: Sequence[RouteEntry]) -> None:
        for route in routes:
            self._socket.request(NEW_ROUTE, netlink.CREATE | netlink.APPEND, route.encode(self.number))

    def lead_here(self, rules: Sequence[RouteEntry]) -> None:
        for rule in rules:
            self._socket.request(_NEW_RULE, netlink.CREATE, rule.encode(self.number))

    def size(self) -> tuple[int, int]:
        """How many routes the kernel holds in it, and how many rules that lead to it."""
        return len(self._entries(GET_ROUTE, self.number)), len(self._entries(_GET_RULE, self.number))

    def has_rules(self) -> bool:
        """Whether the kernel routes by rules at all."""
        return bool(self._entries(_GET_RULE, MAIN_TABLE))

    def clear(self) -> None:
        for listing, deletion in ((_GET_RULE, _DELETE_RULE), (GET_ROUTE, DELETE_ROUTE)):
            for entry in self._entries(listing, self.number):
                with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                    self._socket.request(deletion, 0, _bare(entry).encode(self.number))

    def main_routes(self, families: Sequence[int]) -> list[RouteEntry]:
        """Those with no gateway come first, since the others are reached through them."""
        routes = [_bare(route) for route in self._entries(GET_ROUTE, MAIN_TABLE) if route.family in families]
        if len(routes) > _MOST_ROUTES:
            raise ChangeError(f"it has {len(routes):,} routes, and at most {_MOST_ROUTES} can be copied")
        return sorted(routes, key=lambda route: GATEWAY in route.fields)

    def _entries(self, listing: int, table: int) -> list[RouteEntry]:
        entries = listed(self._socket, listing)
        return [each for each in entries if each.number(TABLE) == table and not each.flags & CLONED]


def capped(route: RouteEntry, mtu: int, device_mtus: dict[int, int]) -> RouteEntry:
    """The route with at most this MTU.

    It goes on advertising the MSS that it did, since a peer would keep a smaller one for the connection's
    life. The MTU is locked, or else the last large segments of an open connection would teach it to the main
    table for ten minutes. A lock also clears "don't fragment".
    """
    metrics = attributes(route.fields.get(_METRICS, b""))
    device_mtu = device_mtus.get(route.number(OUT_INTERFACE), _USUAL_MTU)
    usual = number_in(metrics, _MTU) or device_mtu
    metrics.setdefault(_ADVERTISED_MSS, NUMBER.pack(usual - _HEADER_BYTES[route.family]))
    metrics[_MTU] = NUMBER.pack(min(mtu, usual))
    metrics[_LOCKS] = NUMBER.pack(number_in(metrics, _LOCKS) | 1 << _MTU)
    encoded = b"".join(attribute(kind, value) for kind, value in metrics.items())
    return route._replace(fields={**route.fields, _METRICS: encoded})


def rules_for(flows: Sequence[Selector], own_only: bool = False) -> list[RouteEntry]:
    """For packets to and from each flow's address and port; with `own_only`, those that this node makes."""
    servers = dict.fromkeys((flow.address, flow.port) for flow in flows)
    return [rule for address, port in servers for rule in _both_ways(address, port, own_only)]


def _both_ways(address: str | None, port: int | None, own_only: bool) -> Iterator[RouteEntry]:
    network = ipaddress.ip_network(address or "0.0.0.0/0", strict=False)
    for at, ports in ((DESTINATION, _DESTINATION_PORTS), (_SOURCE, _SOURCE_PORTS)):
        fields = {_RULE_PRIORITY: NUMBER.pack(PRIORITY)}
        if network.prefixlen:
            fields[at] = network.network_address.packed
        if port:
            fields[ports] = struct.pack("=HH", port, port)
        if own_only:
            fields.update(attributes(text(_IN_NAME, "lo")))
        to_bits, from_bits = (network.prefixlen, 0) if at == DESTINATION else (0, network.prefixlen)
        yield RouteEntry(FAMILIES[network.version], to_bits, from_bits, 0, 0, 0, _LOOK_UP, 0, fields)


def _bare(entry: RouteEntry) -> RouteEntry:
    """Without its counters, and with its next hop spelled out only once."""
    kept = {kind: value for kind, value in entry.fields.items() if kind not in (_CACHE_INFO, _NEXTHOP_ID)}
    return entry._replace(fields=kept)
