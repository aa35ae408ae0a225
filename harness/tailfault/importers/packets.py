"""Streams a pcap or pcapng file as light header records.

scapy reads the file. Its dissectors take a hundred times as long as these few fields need, and importing them
reads the machine's routes, so the headers are unpacked here.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tailfault.inputs.pcap import CaptureStatus, read_ip_packets

ICMP, TCP, UDP, ICMP6 = 1, 6, 17, 58
FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10

_OPTION_HEADERS, _FRAGMENT_HEADER = (0, 43, 60), 44
_IPV4, _IPV6 = struct.Struct(">BxHHHBB2x4s4s"), struct.Struct(">4xHBB16s16s")
_PORTS, _TCP = struct.Struct(">HH"), struct.Struct(">HHIIBBH")
_MSS, _SACK, _ONLY_TIMESTAMPS = 2, 5, b"\1\1\x08\x0a"
_TLS_HANDSHAKE = b"\x16\x03"
_made = tuple.__new__
"""Makes a named tuple from all its fields, much faster than its own constructor does."""
_ERRORS = {ICMP: (3, 5, 11, 12), ICMP6: (1, 2, 3, 4)}


class Tcp(NamedTuple):
    sequence: int
    acknowledged: int
    flags: int
    window: int
    header_bytes: int
    payload_bytes: int
    """As sent, however little was captured. With offloads it may be many segments' worth."""
    mss: int | None
    sacked: tuple[int, int] | None = None
    """The first SACK block, which holds the segment that arrived last."""
    is_tls_handshake: bool = False


class Icmp(NamedTuple):
    kind: int
    is_unreachable: bool
    """Destination unreachable, or too big."""
    mtu: int | None
    """Of a "too big" or "fragmentation needed"; 0 if the router did not say."""
    quoted: "Packet | None"
    echo: bytes = b""
    """The identifier and number of an echo or its reply."""


class Packet(NamedTuple):
    """An IP packet. What was not captured, or is not there, is None."""

    at_s: float
    """Since 1970."""
    source: bytes
    destination: bytes
    protocol: int
    ip_bytes: int
    is_fragment: bool
    dont_fragment: bool
    ports: tuple[int, int] | None = None
    tcp: Tcp | None = None
    icmp: Icmp | None = None
    hop_limit: int = 0
    identification: int = 0
    """0 in IPv6, which has none."""


def ahead(number: int, of: int) -> int:
    """How far one sequence number is past another, wherever they wrap."""
    return (number - of + 0x8000_0000 & 0xFFFF_FFFF) - 0x8000_0000


def read_packets(path: Path, status: CaptureStatus | None = None) -> Iterator[Packet]:
    """Skips frames that are not IP. A file that is cut short gives the packets before the cut."""
    for at_s, data, wire_bytes in read_ip_packets(path, status or CaptureStatus()):
        if packet := dissect(at_s, data, wire_bytes):
            yield packet


def dissect(at_s: float, data: bytes, wire_bytes: int = 0, is_quoted: bool = False) -> Packet | None:
    """`data` begins at the IP header. `wire_bytes` stands in for a length that an offload left at 0."""
    size = len(data)
    version = data[0] >> 4 if size else 0
    if version == 4 and size >= 20:
        first, length, number, fragment, hops, protocol, source, destination = _IPV4.unpack_from(data)
        at, length = (first & 0x0F) * 4, length or wire_bytes
        is_fragment, is_later, whole = fragment & 0x3FFF > 0, fragment & 0x1FFF, fragment & 0x4000 > 0
    elif version == 6 and size >= 40:
        length, protocol, hops, source, destination = _IPV6.unpack_from(data)
        length = length + _IPV6.size if length else wire_bytes
        at, is_fragment, is_later, whole, number = _IPV6.size, False, 0, True, 0
        while protocol in _OPTION_HEADERS and len(data) >= at + 2:
            protocol, at = data[at], at + 8 + 8 * data[at + 1]
        if protocol == _FRAGMENT_HEADER:
            is_fragment, is_later = True, 1
            if len(data) >= at + 4:
                protocol, is_later, at = data[at], int.from_bytes(data[at + 2 : at + 4]) >> 3, at + 8
    else:
        return None
    ports = tcp = icmp = None
    if not is_later and at >= 20:
        if protocol == TCP and size >= at + 16:
            ports, tcp = _tcp(data, at, length)
        elif protocol in (TCP, UDP) and size >= at + 4:
            ports = _PORTS.unpack_from(data, at)
        elif protocol in _ERRORS and size >= at + 8 and not is_quoted:
            icmp = _icmp(at_s, protocol, data[at:])
    return _made(
        Packet,
        (at_s, source, destination, protocol, length, is_fragment, whole, ports, tcp, icmp, hops, number),
    )


def _tcp(data: bytes, at: int, ip_bytes: int) -> tuple[tuple[int, int], Tcp]:
    source, destination, sequence, acknowledged, offset, flags, window = _TCP.unpack_from(data, at)
    header = (offset >> 4) * 4
    mss = sacked = None
    if header > 20:
        options = data[at + 20 : at + header]
        if flags & SYN:
            mss = int.from_bytes(value) if (value := _option(options, _MSS, 2)) else None
        elif (header != 32 or options[:4] != _ONLY_TIMESTAMPS) and (value := _option(options, _SACK, 8)):
            sacked = int.from_bytes(value[:4]), int.from_bytes(value[4:])
    payload = ip_bytes - at - header
    is_tls = data.startswith(_TLS_HANDSHAKE, at + header)
    fields = sequence, acknowledged, flags, window, header, payload if payload > 0 else 0, mss, sacked, is_tls
    return (source, destination), _made(Tcp, fields)


def _option(options: bytes, kind: int, size: int) -> bytes | None:
    while len(options) >= 2 + size and options[0]:
        if options[0] == kind:
            return options[2 : 2 + size]
        options = options[1 if options[0] == 1 else max(2, options[1]) :]
    return None


def _icmp(at_s: float, protocol: int, data: bytes) -> Icmp:
    kind, code = data[:2]
    if protocol == ICMP:
        is_unreachable, mtu = kind == 3, int.from_bytes(data[6:8]) if (kind, code) == (3, 4) else None
    else:
        is_unreachable, mtu = kind in (1, 2), int.from_bytes(data[4:8]) if kind == 2 else None
    quoted = dissect(at_s, data[8:], is_quoted=True) if kind in _ERRORS[protocol] else None
    return Icmp(kind, is_unreachable, mtu, quoted, b"" if kind in _ERRORS[protocol] else data[4:8])
