"""Reads the node's interfaces by plain netlink, so that a node that is only watched never loads pyroute2."""

from __future__ import annotations

import socket
import struct
from dataclasses import dataclass
from typing import NamedTuple

from tailfault.agent.netlink import Netlink, attributes, text

_GET_LINK, _GET_ADDRESS = 18, 22
_LINK, _ADDRESS = struct.Struct("=BxHiII"), struct.Struct("=BBBBI")
_HARDWARE_ADDRESS, _NAME, _MTU, _QUEUE_LENGTH, _STATS64 = 1, 3, 4, 13, 23
_PEER_ADDRESS, _LOCAL_ADDRESS = 1, 2
_UP, _CARRIER = 0x1, 0x10000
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


class Device(NamedTuple):
    """An interface's state and counters at one instant."""

    number: int
    hardware_address: str
    has_link: bool
    received_bytes: int
    sent_bytes: int
    lost_in: int
    """Leaves out rx_dropped, which also counts frames that nobody here wanted."""
    lost_out: int


def interfaces(route: Netlink) -> dict[str, Interface]:
    addresses: dict[int, list[str]] = {}
    for row in route.dump(_GET_ADDRESS, bytes(_ADDRESS.size)):
        family, prefix, _, scope, index = _ADDRESS.unpack_from(row)
        if scope == _UNIVERSE and family in (socket.AF_INET, socket.AF_INET6):
            fields = attributes(row[_ADDRESS.size :])
            address = socket.inet_ntop(family, fields.get(_LOCAL_ADDRESS) or fields[_PEER_ADDRESS])
            addresses.setdefault(index, []).append(f"{address}/{prefix}")
    found = {}
    for row in route.dump(_GET_LINK, bytes(_LINK.size)):
        _, _, index, flags, _ = _LINK.unpack_from(row)
        fields = attributes(row[_LINK.size :])
        name = fields[_NAME].rstrip(b"\0").decode(errors="surrogateescape")
        mtu, queue_length = struct.unpack("=II", fields[_MTU] + fields.get(_QUEUE_LENGTH, bytes(4)))
        held = tuple(addresses.get(index, ()))
        found[name] = Interface(name, index, mtu, bool(flags & _UP), queue_length, held)
    return found


def device(route: Netlink, name: str) -> Device:
    row = route.get(_GET_LINK, bytes(_LINK.size) + text(_NAME, name))
    _, _, index, flags, _ = _LINK.unpack_from(row)
    fields = attributes(row[_LINK.size :])
    _, _, received, sent, bad_in, bad_out, _, dropped_out, *_, missed = struct.unpack_from(
        "=16Q", fields[_STATS64]
    )
    has_link = flags & (_UP | _CARRIER) == _UP | _CARRIER
    address = fields.get(_HARDWARE_ADDRESS, b"").hex(":")
    return Device(index, address, has_link, received, sent, bad_in + missed, bad_out + dropped_out)
