"""The H.264 video in a packet capture of an RTSP session: RTP over UDP, or inside RTSP's own connection."""

import base64
import binascii
import contextlib
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from tailfault.errors import BadInput
from tailfault.inputs.files import InputFile
from tailfault.inputs.pcap import CaptureStatus, read_ip_packets

CLOCK_HZ = 90_000
MAX_CAPTURE_BYTES = 256_000_000

_TCP, _UDP = 6, 17
_DYNAMIC_TYPES = range(96, 128)
_AGGREGATE, _FRAGMENT = 24, 28
_START_CODE = b"\0\0\0\1"
_INTERLEAVED = re.compile(rb"\$[\x00-\x0f](..)[\x80-\xbf]", re.DOTALL)
_PARAMETER_SETS = re.compile(rb"sprop-parameter-sets=([\w+/=,]+)")
_OTHER_CODEC = re.compile(rb"a=rtpmap:\d+ (H265|MP4V-ES|VP8|VP9|AV1)/", re.IGNORECASE)


class CapturedVideo(NamedTuple):
    pictures: list[tuple[int, bytes]]
    """Each one's time in ticks of the RTP clock, and its units in Annex B form."""
    notes: tuple[str, ...]


class _Packet(NamedTuple):
    stamp: int
    sequence: int
    payload: bytes


@dataclass
class _Payloads:
    datagrams: list[bytes] = field(default_factory=list)
    streams: list[bytes] = field(default_factory=list)
    """Each unbroken stretch of each direction of each TCP connection."""
    cut_packets: int = 0


def read_recording(path: Path) -> CapturedVideo:
    InputFile.at(path, MAX_CAPTURE_BYTES)
    payloads = _read_payloads(path)
    sources = _sources(payloads)
    if not sources:
        cut = ", and its packets are cut short; capture whole ones" if payloads.cut_packets else ""
        raise BadInput(f"{path}: this capture holds no RTP video in the clear{cut}")
    for stream in payloads.streams:
        if (other := _OTHER_CODEC.search(stream)) and b" H264/" not in stream:
            raise BadInput(f"{path}: its video is {other[1].decode()}, not H.264; record it to MKV instead")

    largest = max(sources, key=lambda packets: sum(len(packet.payload) for packet in packets.values()))
    packets = [largest[sequence] for sequence in sorted(largest)]
    pictures = [(stamp, _units(list(group))) for stamp, group in groupby(packets, lambda each: each.stamp)]
    pictures = [(stamp, units) for stamp, units in pictures if units]
    if pictures:
        pictures[0] = (pictures[0][0], _announced_parameter_sets(payloads.streams) + pictures[0][1])

    notes = []
    if len(sources) > 1:
        notes.append(f"Of the {len(sources):,} RTP streams in {path.name}, the largest is played.")
    if missing := packets[-1].sequence - packets[0].sequence + 1 - len(packets):
        notes.append(f"RTP packets missing from {path.name}: {missing:,}.")
    if payloads.cut_packets:
        notes.append(f"Packets cut short in {path.name}, and left out: {payloads.cut_packets:,}.")
    return CapturedVideo(pictures, tuple(notes))


def _read_payloads(path: Path) -> _Payloads:
    found, status = _Payloads(), CaptureStatus()
    flows: dict[bytes, list[tuple[int, bytes]]] = {}
    for _, packet, _ in read_ip_packets(path, status):
        try:
            protocol, addresses, segment = _transport(packet)
            if protocol == _UDP:
                found.datagrams.append(segment[8:])
            elif protocol == _TCP and (data := segment[(segment[12] >> 4) * 4 :]):
                flows.setdefault(addresses + segment[:4], []).append((int.from_bytes(segment[4:8]), data))
        except IndexError:
            found.cut_packets += 1
    if status.ending == "damaged":
        raise BadInput(f"{path}: this capture is damaged after packet {status.frames:,}")
    found.cut_packets += status.ending == "cut"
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


def _sources(payloads: _Payloads) -> list[dict[int, _Packet]]:
    """Each sender's packets by sequence number, with both of RTP's counters unwrapped."""
    sources: dict[int, dict[int, _Packet]] = {}
    latest: dict[int, _Packet] = {}
    for data in (*payloads.datagrams, *(each for stream in payloads.streams for each in _embedded(stream))):
        if len(data) <= 12 or data[0] >> 6 != 2 or data[1] & 0x7F not in _DYNAMIC_TYPES:
            continue
        sequence, stamp, source = struct.unpack_from("!HII", data, 2)
        if last := latest.get(source):
            sequence, stamp = _nearest(sequence, last.sequence, 2**16), _nearest(stamp, last.stamp, 2**32)
        latest[source] = sources.setdefault(source, {})[sequence] = _Packet(stamp, sequence, _payload(data))
    return [packets for packets in sources.values() if len(packets) > 1]


def _nearest(counter: int, last: int, modulus: int) -> int:
    return last + (counter - last + modulus // 2) % modulus - modulus // 2


def _embedded(stream: bytes) -> Iterator[bytes]:
    """A stretch may begin inside a packet, so a frame counts only if another, or RTSP's text, follows it."""
    at = 0
    while frame := _INTERLEAVED.search(stream, at):
        start = frame.start() + 4
        end = start + int.from_bytes(frame[1])
        if end == len(stream) or stream.startswith((b"$", b"RTSP/"), end):
            yield stream[start:end]
            at = end
        else:
            at = frame.start() + 1


def _payload(packet: bytes) -> bytes:
    padded, extended, start = packet[0] & 0x20, packet[0] & 0x10, 12 + 4 * (packet[0] & 15)
    if extended:
        start += 4 + 4 * int.from_bytes(packet[start + 2 : start + 4])
    return packet[start : len(packet) - (packet[-1] if padded else 0)]


def _units(packets: list[_Packet]) -> bytes:
    """RFC 6184's single, aggregated and fragmented units. A unit stops at a missing fragment."""
    units: list[bytearray] = []
    awaited = None
    for _, sequence, payload in packets:
        kind = payload[0] & 31 if len(payload) > 1 else 0
        if kind == _FRAGMENT:
            if payload[1] & 0x80:
                units.append(bytearray([payload[0] & 0xE0 | payload[1] & 31]))
            elif sequence != awaited:
                continue
            units[-1] += payload[2:]
            awaited = sequence + 1
        elif kind == _AGGREGATE:
            at = 1
            while length := int.from_bytes(payload[at : at + 2]):
                units.append(bytearray(payload[at + 2 : at + 2 + length]))
                at += 2 + length
        elif 0 < kind < _AGGREGATE:
            units.append(bytearray(payload))
    return b"".join(_START_CODE + unit for unit in units)


def _announced_parameter_sets(streams: list[bytes]) -> bytes:
    """Some cameras give what the decoder needs only in the session's description."""
    for stream in streams:
        if announced := _PARAMETER_SETS.search(stream):
            with contextlib.suppress(binascii.Error):
                return b"".join(_START_CODE + base64.b64decode(each) for each in announced[1].split(b","))
    return b""
