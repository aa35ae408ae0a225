"""Routing for chosen flows: rules that lead them to a table of our own. The node's tables are only read."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import socket
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tailfault.agent import netlink
from tailfault.agent.changes import ChangeError, Selector
from tailfault.agent.netlink import attribute, attributes, text

PRIORITY = 32_765
"""Just before the main table's rule, so that the operator's own rules still come first."""

_NEW_ROUTE, _DELETE_ROUTE, _GET_ROUTE, _NEW_RULE, _DELETE_RULE, _GET_RULE = 24, 25, 26, 32, 33, 34
_DESTINATION, _SOURCE, _TABLE = 1, 2, 15
_IN_NAME, _RULE_PRIORITY, _SOURCE_PORTS, _DESTINATION_PORTS = 3, 6, 23, 24
_OUT_INTERFACE, _GATEWAY, _METRICS, _CACHE_INFO, _NEXTHOP_ID = 4, 5, 8, 12, 30
_LOCKS, _MTU, _ADVERTISED_MSS = 1, 2, 8
_MAIN, _STATIC, _UNICAST, _LOOK_UP, _ON_LINK, _CLONED = 254, 4, 1, 1, 4, 0x200
_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
_HEADER_BYTES: dict[int, int] = {socket.AF_INET: 40, socket.AF_INET6: 60}
_USUAL_MTU = 1500
_MOST_ROUTES = 500

_HEADER = struct.Struct("=8BI")
_NUMBER = struct.Struct("=I")


class Entry(NamedTuple):
    """A route or a rule, whose headers are alike."""

    family: int
    destination_bits: int
    source_bits: int
    tos: int
    protocol: int
    scope: int
    kind: int
    flags: int
    fields: dict[int, bytes]

    @classmethod
    def decode(cls, row: bytes) -> Entry:
        family, to_bits, from_bits, tos, _, protocol, scope, kind, flags = _HEADER.unpack_from(row)
        return cls(
            family, to_bits, from_bits, tos, protocol, scope, kind, flags, attributes(row[_HEADER.size :])
        )

    def encode(self, table: int) -> bytes:
        """Of the flags, the rest are states that the kernel reports and refuses to be told."""
        header = _HEADER.pack(*self[:4], 0, self.protocol, self.scope, self.kind, self.flags & _ON_LINK)
        fields = {**self.fields, _TABLE: _NUMBER.pack(table)}
        return header + b"".join(attribute(kind, value) for kind, value in fields.items())


class PolicyTable:
    def __init__(self, number: int) -> None:
        self.number = number
        self._socket = netlink.Netlink(netlink.ROUTE)

    def close(self) -> None:
        self._socket.close()

    def fill(self, routes: Sequence[Entry]) -> None:
        for route in routes:
            self._socket.request(_NEW_ROUTE, netlink.CREATE | netlink.APPEND, route.encode(self.number))

    def lead_here(self, rules: Sequence[Entry]) -> None:
        for rule in rules:
            self._socket.request(_NEW_RULE, netlink.CREATE, rule.encode(self.number))

    def size(self) -> tuple[int, int]:
        """How many routes the kernel holds in it, and how many rules that lead to it."""
        return len(self._entries(_GET_ROUTE, self.number)), len(self._entries(_GET_RULE, self.number))

    def has_rules(self) -> bool:
        """Whether the kernel routes by rules at all."""
        return bool(self._entries(_GET_RULE, _MAIN))

    def clear(self) -> None:
        for listing, deletion in ((_GET_RULE, _DELETE_RULE), (_GET_ROUTE, _DELETE_ROUTE)):
            for entry in self._entries(listing, self.number):
                with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                    self._socket.request(deletion, 0, _bare(entry).encode(self.number))

    def main_routes(self, families: Sequence[int]) -> list[Entry]:
        """Those with no gateway come first, since the others are reached through them."""
        routes = [_bare(route) for route in self._entries(_GET_ROUTE, _MAIN) if route.family in families]
        if len(routes) > _MOST_ROUTES:
            raise ChangeError(f"it has {len(routes):,} routes, and at most {_MOST_ROUTES} can be copied")
        return sorted(routes, key=lambda route: _GATEWAY in route.fields)

    def _entries(self, listing: int, table: int) -> list[Entry]:
        entries = []
        for family in _FAMILIES.values():
            try:
                rows = self._socket.dump(listing, _HEADER.pack(family, *bytes(8)))
            except OSError as error:
                if error.errno not in (errno.EAFNOSUPPORT, errno.EOPNOTSUPP):
                    raise
            else:
                entries += [entry for entry in map(Entry.decode, rows) if entry.family == family]
        wanted = _NUMBER.pack(table)
        return [each for each in entries if each.fields.get(_TABLE) == wanted and not each.flags & _CLONED]


def route_via(destination: str, gateway: str) -> Entry:
    network = ipaddress.ip_network(destination)
    fields = {_DESTINATION: network.network_address.packed, _GATEWAY: ipaddress.ip_address(gateway).packed}
    return Entry(_FAMILIES[network.version], network.prefixlen, 0, 0, _STATIC, 0, _UNICAST, 0, fields)


def capped(route: Entry, mtu: int, device_mtus: dict[int, int]) -> Entry:
    """The route with at most this MTU.

    It goes on advertising the MSS that it did, since a peer would keep a smaller one for the connection's
    life. The MTU is locked, or else the last large segments of an open connection would teach it to the main
    table for ten minutes. A lock also clears "don't fragment".
    """
    metrics = attributes(route.fields.get(_METRICS, b""))
    device_mtu = device_mtus.get(_number(route.fields, _OUT_INTERFACE), _USUAL_MTU)
    usual = _number(metrics, _MTU) or device_mtu
    metrics.setdefault(_ADVERTISED_MSS, _NUMBER.pack(usual - _HEADER_BYTES[route.family]))
    metrics[_MTU] = _NUMBER.pack(min(mtu, usual))
    metrics[_LOCKS] = _NUMBER.pack(_number(metrics, _LOCKS) | 1 << _MTU)
    encoded = b"".join(attribute(kind, value) for kind, value in metrics.items())
    return route._replace(fields={**route.fields, _METRICS: encoded})


def rules_for(flows: Sequence[Selector], own_only: bool = False) -> list[Entry]:
    """For packets to and from each flow's address and port; with `own_only`, those that this node makes."""
    servers = dict.fromkeys((flow.address, flow.port) for flow in flows)
    return [rule for address, port in servers for rule in _both_ways(address, port, own_only)]


def _both_ways(address: str | None, port: int | None, own_only: bool) -> Iterator[Entry]:
    network = ipaddress.ip_network(address or "0.0.0.0/0", strict=False)
    for at, ports in ((_DESTINATION, _DESTINATION_PORTS), (_SOURCE, _SOURCE_PORTS)):
        fields = {_RULE_PRIORITY: _NUMBER.pack(PRIORITY)}
        if network.prefixlen:
            fields[at] = network.network_address.packed
        if port:
            fields[ports] = struct.pack("=HH", port, port)
        if own_only:
            fields.update(attributes(text(_IN_NAME, "lo")))
        to_bits, from_bits = (network.prefixlen, 0) if at == _DESTINATION else (0, network.prefixlen)
        yield Entry(_FAMILIES[network.version], to_bits, from_bits, 0, 0, 0, _LOOK_UP, 0, fields)


def _bare(entry: Entry) -> Entry:
    """Without its counters, and with its next hop spelled out only once."""
    kept = {kind: value for kind, value in entry.fields.items() if kind not in (_CACHE_INFO, _NEXTHOP_ID)}
    return entry._replace(fields=kept)


def _number(fields: dict[int, bytes], kind: int) -> int:
    return int(_NUMBER.unpack(fields.get(kind, bytes(4)))[0])
