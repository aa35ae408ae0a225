"""Routes and routing rules as netlink spells them."""

from __future__ import annotations

import errno
import ipaddress
import socket
import struct
from typing import NamedTuple

from tailfault.agent.kernel.netlink import Netlink, attribute, attributes

NEW_ROUTE, DELETE_ROUTE, GET_ROUTE = 24, 25, 26
DESTINATION, OUT_INTERFACE, GATEWAY, METRIC, TABLE = 1, 4, 5, 6, 15
MAIN_TABLE, LOCAL_TABLE = 254, 255
BY_KERNEL = 2
CLONED = 0x200
FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
NUMBER = struct.Struct("=I")

_STATIC, _UNICAST, _ON_LINK = 4, 1, 4
_HEADER = struct.Struct("=8BI")


class RouteEntry(NamedTuple):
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
    def decode(cls, row: bytes) -> RouteEntry:
        family, to_bits, from_bits, tos, _, protocol, scope, kind, flags = _HEADER.unpack_from(row)
        return cls(
            family, to_bits, from_bits, tos, protocol, scope, kind, flags, attributes(row[_HEADER.size :])
        )

    def encode(self, table: int) -> bytes:
        """Of the flags, the rest are states that the kernel reports and refuses to be told."""
        header = _HEADER.pack(*self[:4], 0, self.protocol, self.scope, self.kind, self.flags & _ON_LINK)
        fields = {**self.fields, TABLE: NUMBER.pack(table)}
        return header + b"".join(attribute(kind, value) for kind, value in fields.items())

    def number(self, kind: int) -> int:
        """A field's value, or 0 where the kernel left it out."""
        return number_in(self.fields, kind)

    def address(self, kind: int) -> str | None:
        return socket.inet_ntop(self.family, self.fields[kind]) if kind in self.fields else None


def listed(kernel: Netlink, listing: int = GET_ROUTE) -> list[RouteEntry]:
    """The routes, or the rules, of all tables. A kernel may lack IPv6, or rules."""
    entries = []
    for family in FAMILIES.values():
        try:
            rows = kernel.dump(listing, _HEADER.pack(family, *bytes(8)))
        except OSError as error:
            if error.errno not in (errno.EAFNOSUPPORT, errno.EOPNOTSUPP):
                raise
        else:
            entries += [entry for entry in map(RouteEntry.decode, rows) if entry.family == family]
    return entries


def way_to(kernel: Netlink, address: str) -> RouteEntry:
    """The route that a packet from this node would take. Raises if there is none."""
    target = ipaddress.ip_address(address)
    header = _HEADER.pack(FAMILIES[target.version], target.max_prefixlen, *bytes(7))
    return RouteEntry.decode(kernel.get(GET_ROUTE, header + attribute(DESTINATION, target.packed)))


def route_via(destination: str, gateway: str, metric: int = 0) -> RouteEntry:
    network = ipaddress.ip_network(destination)
    fields = {DESTINATION: network.network_address.packed, GATEWAY: ipaddress.ip_address(gateway).packed}
    if metric:
        fields[METRIC] = NUMBER.pack(metric)
    return RouteEntry(FAMILIES[network.version], network.prefixlen, 0, 0, _STATIC, 0, _UNICAST, 0, fields)


def number_in(fields: dict[int, bytes], kind: int) -> int:
    return int(NUMBER.unpack(fields.get(kind, bytes(4)))[0])
