"""Selectors as tc's u32 classifier spells them: words of the IP header, each under a mask.

Like tc's own `match ip dport`, it finds ports only behind a header without options or extensions.
"""

from __future__ import annotations

import ipaddress
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tailfault.agent.changes import Selector

_PROTOCOLS = {"tcp": socket.IPPROTO_TCP, "udp": socket.IPPROTO_UDP}
_TERMINAL = 1
_ANY_ETHERTYPE = 3


class Key(NamedTuple):
    offset: int
    mask: int
    value: int


class U32Match(NamedTuple):
    """The frames of this EtherType in which every key is found."""

    ethertype: int
    keys: tuple[Key, ...]

    def encode(self) -> bytes:
        keys = [
            struct.pack(">II", key.mask, key.value) + struct.pack("=ii", key.offset, 0) for key in self.keys
        ]
        return struct.pack("=BBB13x", _TERMINAL, 0, len(keys)) + b"".join(keys)


class _Header(NamedTuple):
    ethertype: int
    dscp_shift: int
    protocol_offset: int
    protocol_shift: int
    address_offsets: tuple[int, int]
    ports_offset: int


_HEADERS = {4: _Header(0x0800, 18, 8, 16, (12, 16), 20), 6: _Header(0x86DD, 22, 4, 8, (8, 24), 40)}

EVERYTHING = U32Match(_ANY_ETHERTYPE, (Key(0, 0, 0),))


def carrying(dscp: int) -> list[U32Match]:
    return [
        U32Match(header.ethertype, (Key(0, 0x3F << header.dscp_shift, dscp << header.dscp_shift),))
        for header in _HEADERS.values()
    ]


def selected(selector: Selector) -> list[U32Match]:
    """Matches of which any one selects a TCP or UDP packet, to or from what the selector names."""
    network = ipaddress.ip_network(selector.address, strict=False) if selector.address else None
    headers = [_HEADERS[network.version]] if network else _HEADERS.values()
    numbers = [_PROTOCOLS[selector.protocol]] if selector.protocol else _PROTOCOLS.values()
    found = []
    for header, side in [(header, side) for header in headers for side in (0, 1)]:
        address = _address(network, header.address_offsets[side]) if network else ()
        for number in numbers:
            protocol = Key(
                header.protocol_offset, 0xFF << header.protocol_shift, number << header.protocol_shift
            )
            for ports in _ports(selector, side, header.ports_offset):
                found.append(U32Match(header.ethertype, (ports, protocol, *address)))
    return list(dict.fromkeys(found))


def _address(network: ipaddress.IPv4Network | ipaddress.IPv6Network, offset: int) -> tuple[Key, ...]:
    words = (struct.iter_unpack(">I", each.packed) for each in (network.netmask, network.network_address))
    return tuple(Key(offset + 4 * at, mask, value) for at, ((mask,), (value,)) in enumerate(zip(*words)))


def _ports(selector: Selector, side: int, offset: int) -> Iterator[Key]:
    """The selector's port as the source (side 0) or the destination. A mask names only an aligned range."""
    own, other = (16, 0) if side == 0 else (0, 16)
    mask, value = (0, 0) if selector.port is None else (0xFFFF << own, selector.port << own)
    low, high = selector.client_ports or (0, 0xFFFF)
    while low <= high:
        size = min(low & -low or 0x10000, 1 << (high - low + 1).bit_length() - 1)
        yield Key(offset, mask | (0x10000 - size) << other, value | low << other)
        low += size
