"""The UDP datagrams and TCP streams in a packet capture, as tcpdump and Wireshark save them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tailfault.errors import BadInput
from tailfault.workloads.capture_frames import Reading, read_ip_packets

_TCP, _UDP = 6, 17


@dataclass
class Payloads:
    datagrams: list[bytes] = field(default_factory=list)
    streams: list[bytes] = field(default_factory=list)
    """Each unbroken stretch of each direction of each TCP connection."""
    cut_packets: int = 0


def read_payloads(path: Path) -> Payloads:
    found, reading = Payloads(), Reading()
    flows: dict[bytes, list[tuple[int, bytes]]] = {}
    for _, packet, _ in read_ip_packets(path, reading):
        try:
            protocol, addresses, segment = _transport(packet)
            if protocol == _UDP:
                found.datagrams.append(segment[8:])
            elif protocol == _TCP and (data := segment[(segment[12] >> 4) * 4 :]):
                flows.setdefault(addresses + segment[:4], []).append((int.from_bytes(segment[4:8]), data))
        except IndexError:
            found.cut_packets += 1
    if reading.ending == "damaged":
        raise BadInput(f"{path}: this capture is damaged after packet {reading.frames:,}")
    found.cut_packets += reading.ending == "cut"
    found.streams = [stretch for segments in flows.values() for stretch in _reassembled(segments)]
    return found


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
