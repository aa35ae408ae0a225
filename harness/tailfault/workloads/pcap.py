"""The UDP datagrams and TCP streams in a packet capture, as tcpdump and Wireshark save them."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

_PCAP_ORDERS = {
    b"\xd4\xc3\xb2\xa1": "<",
    b"\x4d\x3c\xb2\xa1": "<",
    b"\xa1\xb2\xc3\xd4": ">",
    b"\xa1\xb2\x3c\x4d": ">",
}
_PCAPNG = b"\n\r\r\n"
MAGIC = (*_PCAP_ORDERS, _PCAPNG)

_INTERFACE_BLOCK, _PACKET_BLOCK = 1, 6
_ETHERNET = 1
# BSD loopback, Ethernet, four forms of raw IP, and the two forms of Linux's `any`.
_LINK_HEADER_BYTES = {0: 4, _ETHERNET: 14, 12: 0, 101: 0, 228: 0, 229: 0, 113: 16, 276: 20}
_VLAN_TAGS = (b"\x81\x00", b"\x88\xa8")
_TCP, _UDP = 6, 17


@dataclass
class Payloads:
    datagrams: list[bytes] = field(default_factory=list)
    streams: list[bytes] = field(default_factory=list)
    """Each unbroken stretch of each direction of each TCP connection."""
    cut_packets: int = 0


def read_payloads(capture: bytes) -> Payloads:
    """Raises ValueError with a message for the user."""
    found = Payloads()
    flows: dict[bytes, list[tuple[int, bytes]]] = {}
    try:
        for link, packet in _pcapng(capture) if capture.startswith(_PCAPNG) else _pcap(capture):
            try:
                protocol, addresses, segment = _transport(_past_link_header(link, packet))
                if protocol == _UDP:
                    found.datagrams.append(segment[8:])
                elif protocol == _TCP and (data := segment[(segment[12] >> 4) * 4 :]):
                    flows.setdefault(addresses + segment[:4], []).append((int.from_bytes(segment[4:8]), data))
            except IndexError:
                found.cut_packets += 1
    except (struct.error, IndexError):
        found.cut_packets += 1
    found.streams = [stretch for segments in flows.values() for stretch in _reassembled(segments)]
    return found


def _pcap(capture: bytes) -> Iterator[tuple[int, bytes]]:
    order = _PCAP_ORDERS[capture[:4]]
    (link,) = struct.unpack_from(f"{order}I", capture, 20)
    at = 24
    while at < len(capture):
        (length,) = struct.unpack_from(f"{order}I", capture, at + 8)
        yield link & 0xFFFF, capture[at + 16 : at + 16 + length]
        at += 16 + length


def _pcapng(capture: bytes) -> Iterator[tuple[int, bytes]]:
    at, order = 0, "<"
    links: list[int] = []
    while at < len(capture):
        if capture.startswith(_PCAPNG, at):
            order, links = "<" if capture[at + 8] == 0x4D else ">", []
        kind, block_bytes = struct.unpack_from(f"{order}II", capture, at)
        if block_bytes < 12:
            raise ValueError(f"the capture is damaged at byte {at:,}")
        if kind == _INTERFACE_BLOCK:
            links += struct.unpack_from(f"{order}H", capture, at + 8)
        elif kind == _PACKET_BLOCK:
            interface, length = struct.unpack_from(f"{order}I8xI", capture, at + 8)
            yield links[interface], capture[at + 28 : at + 28 + length]
        at += block_bytes


def _past_link_header(link: int, packet: bytes) -> bytes:
    if link not in _LINK_HEADER_BYTES:
        raise ValueError(f"its link type {link} is not supported; capture on an Ethernet interface, or `any`")
    at = _LINK_HEADER_BYTES[link]
    while link == _ETHERNET and packet[at - 2 : at] in _VLAN_TAGS:
        at += 4
    return packet[at:]


def _transport(packet: bytes) -> tuple[int | None, bytes, bytes]:
    """Its protocol, addresses and segment; no protocol for a fragment or what is not IP."""
    version = packet[0] >> 4
    if version == 4 and not int.from_bytes(packet[6:8]) & 0x3FFF:
        protocol, addresses, start = packet[9], packet[12:20], (packet[0] & 15) * 4
        end = int.from_bytes(packet[2:4]) or len(packet)  # segmentation offload leaves it zero
    elif version == 6:
        protocol, addresses, start, end = packet[6], packet[8:40], 40, 40 + int.from_bytes(packet[4:6])
    else:
        return None, b"", b""
    if end > len(packet):
        raise IndexError("the packet is cut short")
    return protocol, addresses, packet[start:end]


def _reassembled(segments: list[tuple[int, bytes]]) -> Iterator[bytes]:
    origin = segments[0][0] - 2**31
    stretch, end = bytearray(), 0
    for start, data in sorted(((sequence - origin) % 2**32, data) for sequence, data in segments):
        if start > end:
            yield bytes(stretch)
            stretch, end = bytearray(), start
        stretch += data[end - start :]
        end = max(end, start + len(data))
    yield bytes(stretch)
