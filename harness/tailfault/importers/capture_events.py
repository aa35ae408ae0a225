"""What a capture's packets show: resent segments, fragments and ICMP errors, as telemetry series."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tailfault.importers.packets import FIN, RST, SYN, Packet, Tcp, ahead
from tailfault.records import Sample

SERIES = ("resent_full_size", "resent_small", "fragments", "icmp_unreachable")

_STEP_S, _MOST_STEPS = 0.1, 36_000
_BARE_TCP_HEADER = 20

_Way = tuple[bytes, bytes, int, int]


@dataclass
class _Sender:
    first: int | None
    """The sequence number of its SYN, if that was seen."""
    next: int


class Events:
    """A segment is resent if it carries bytes from before the furthest that its sender was seen to reach."""

    def __init__(self, mtu: int = 1500) -> None:
        self._mtu = mtu
        self._senders: dict[_Way, _Sender] = {}
        self._offered_mss: dict[tuple[bytes, bytes], int] = {}
        self._path_mtus: dict[_Way, int] = {}

    def of(self, packet: Packet) -> Iterator[tuple[str, int]]:
        """The series that this packet adds to, and how much."""
        if packet.is_fragment:
            yield "fragments", 1
        if packet.icmp and packet.icmp.is_unreachable:
            yield "icmp_unreachable", 1
            quoted = packet.icmp.quoted
            if packet.icmp.mtu and quoted and quoted.ports:
                self._path_mtus[quoted.source, quoted.destination, *quoted.ports] = packet.icmp.mtu
        if packet.tcp and packet.ports and not packet.tcp.flags & RST:
            yield from self._resent((packet.source, packet.destination, *packet.ports), packet.tcp)

    def _resent(self, way: _Way, tcp: Tcp) -> Iterator[tuple[str, int]]:
        sender, length = self._senders.get(way), tcp.payload_bytes + bool(tcp.flags & (SYN | FIN))
        if tcp.mss:
            self._offered_mss[way[1], way[0]] = tcp.mss
        if sender is None or (tcp.flags & SYN and tcp.sequence != sender.first):
            self._senders[way] = _Sender(tcp.sequence if tcp.flags & SYN else None, tcp.sequence + length)
            return
        behind = ahead(sender.next, tcp.sequence)
        if length > behind:
            sender.next = tcp.sequence + length
        is_keepalive = behind == 1 and tcp.payload_bytes == 1
        if behind <= 0 or not length or is_keepalive:
            return
        # With offloads, one packet here is several segments on the wire.
        full, rest = divmod(min(behind, tcp.payload_bytes), self._segment_bytes(way, tcp))
        if full:
            yield "resent_full_size", full
        if rest or not full:
            yield "resent_small", 1

    def _segment_bytes(self, way: _Way, tcp: Tcp) -> int:
        ip_header = 20 if len(way[0]) == 4 else 40
        room = min(self._mtu, self._path_mtus.get(way, self._mtu)) - ip_header
        offered = self._offered_mss.get(way[:2], room) + _BARE_TCP_HEADER
        return max(1, min(room, offered) - tcp.header_bytes)


def capture_series(
    packets: Iterable[Packet], source: str, zero_s: float, until_s: float, mtu: int = 1500
) -> list[Sample]:
    """Cumulative counts from `zero_s` to `until_s`, by the packets' clock. Nothing is said of later times."""
    step_s = max(_STEP_S, (until_s - zero_s) / _MOST_STEPS)
    events, counts = Events(mtu), Counter[tuple[int, str]]()
    for packet in packets:
        for series, count in events.of(packet):
            counts[max(0, math.ceil((packet.at_s - zero_s) / step_s)), series] += count
    totals = dict.fromkeys(SERIES, 0)
    samples = []
    for step in range(math.floor((until_s - zero_s) / step_s) + 1):
        for series in SERIES:
            totals[series] += counts[step, series]
            samples.append(Sample(step * step_s, source, series, totals[series]))
    return samples
