"""Reads a pcap or pcapng file in one pass and in bounded memory, sorting its packets by pair of hosts."""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tailfault.errors import BadInput
from tailfault.features.incident.capture.findings import path_events, round_trips
from tailfault.features.incident.capture.flows import USUAL_MTU, TcpFlow
from tailfault.features.incident.capture.paths import SMALL_BYTES, HostLeg, HostPair, TooBig
from tailfault.features.incident.evidence import CapturedLoad, Carried, FileEvidence, PathEvent
from tailfault.importers.packets import ACK, FIN, ICMP, ICMP6, RST, SYN, Icmp, Packet, Tcp, read_packets
from tailfault.inputs.pcap import CaptureStatus
from tailfault.wording import percent

MOST_FLOWS, MOST_PAIRS, MOST_BINS, MOST_FINDINGS = 32_768, 4096, 3_000_000, 100_000

_MOST_ECHOES, _MOST_PORTS, _SWEEP_PACKETS = 16_384, 64, 50_000
_ECHOES, _REPLIES = ((ICMP, 8), (ICMP6, 128)), ((ICMP, 0), (ICMP6, 129))
_SAME_TOO_BIG_S = 5.0
_YEAR_1990_S, _YEAR_2200_S = 631_152_000, 7_258_118_400
_MOST_DISORDER_S = 1.0
_FEWEST_REQUESTS = 10
_WORDS = {
    "outage": "outages",
    "black_hole": "black holes",
    "too_big": 'ICMP "too big"',
    "retransmissions": "bursts of resends",
}

_Way = tuple[bytes, bytes, int, int]
_Route = tuple[HostPair, HostLeg, HostLeg]
"""A packet's pair of hosts, the leg to its destination, and the leg to its source."""


class PacketTracker:
    """Hands each packet to its pair of hosts and its connection. Packets must come in order of time."""

    def __init__(self) -> None:
        self._pairs: dict[tuple[bytes, bytes], HostPair] = {}
        self._routes: dict[tuple[bytes, bytes], _Route] = {}
        self._flows: OrderedDict[_Way, TcpFlow] = OrderedDict()
        self._echoes: OrderedDict[tuple[bytes, bytes, bytes], Packet] = OrderedDict()
        self.packets = self.forgotten_pairs = self.forgotten_flows = 0
        self.dropped_findings = False

    def add(self, packet: Packet) -> None:
        self.packets += 1
        if not self.packets % _SWEEP_PACKETS:
            self._sweep()
        now_s, ports, tcp, icmp = packet.at_s, packet.ports, packet.tcp, packet.icmp
        if icmp and icmp.quoted:
            self._error(now_s, icmp, icmp.quoted)
            return
        pair, out, back = self._routes.get((packet.source, packet.destination)) or self._route(packet)
        pair.see(now_s)
        is_life = True
        if tcp and ports:
            is_life = self._segment(packet, tcp, ports, pair, out, back)
        elif icmp:
            self._echo(packet, icmp, out, back)
        if is_life:
            if back.tries:
                back.end_silence(now_s)
            if back.hop_limit is None or packet.hop_limit > back.hop_limit:
                back.hop_limit = packet.hop_limit

    def finish(self, end_s: float) -> list[HostPair]:
        """The busiest first. Those in which both hosts spoke come before the rest."""
        for flow in self._flows.values():
            flow.close(end_s)
        for pair in self._pairs.values():
            for leg in pair.legs:
                leg.end_silence(end_s)
        return sorted(self._pairs.values(), key=_rank, reverse=True)

    def _route(self, packet: Packet) -> _Route:
        source, destination = packet.source, packet.destination
        is_up = source < destination
        if source == destination and packet.ports:
            is_up = packet.ports[0] < packet.ports[1]
        key = (source, destination) if is_up else (destination, source)
        pair = self._pairs.get(key)
        if pair is None:
            if len(self._pairs) >= MOST_PAIRS:
                self._keep_busiest(MOST_PAIRS // 2)
            pair = self._pairs[key] = HostPair()
        if source == destination and not packet.ports:
            return pair, pair.legs[0], pair.legs[0]
        route = pair, pair.legs[is_up], pair.legs[not is_up]
        if source != destination:
            self._routes[source, destination] = route
        return route

    def _segment(
        self, packet: Packet, tcp: Tcp, ports: tuple[int, int], pair: HostPair, out: HostLeg, back: HostLeg
    ) -> bool:
        now_s, flags, flows = packet.at_s, tcp.flags, self._flows
        if flags & RST:
            return True
        if flags & ACK:
            if len(back.open_ports) < _MOST_PORTS:
                back.open_ports.add(ports[0])
            if other := flows.get((packet.destination, packet.source, ports[1], ports[0])):
                other.answer(now_s, tcp)
        if tcp.mss:
            mtu = tcp.mss + packet.ip_bytes - tcp.payload_bytes - tcp.header_bytes + 20
            out.mtu = back.mtu = min(mtu, out.mtu or mtu)
        if not (tcp.payload_bytes or flags & (SYN | FIN)):
            return True
        way = packet.source, packet.destination, ports[0], ports[1]
        flow = flows.get(way)
        if flow is None or flow.pair is not pair or (flags & SYN and tcp.sequence != flow.first):
            if flow:
                flow.close(now_s)
            elif len(flows) >= MOST_FLOWS:
                flows.popitem(last=False)[1].close(now_s)
                self.forgotten_flows += 1
            flow = flows[way] = TcpFlow(pair, out, packet, tcp)
        flows.move_to_end(way)
        # A SYN-ACK answers a SYN, even when it is sent again.
        return flow.send(packet, tcp) or flags & (SYN | ACK) == SYN | ACK

    def _echo(self, packet: Packet, icmp: Icmp, out: HostLeg, back: HostLeg) -> None:
        now_s = packet.at_s
        if (packet.protocol, icmp.kind) in _ECHOES:
            key = packet.source, packet.destination, icmp.echo
            earlier = self._echoes.get(key)
            if earlier and now_s - earlier.at_s < 1:
                return
            self._echoes[key] = packet
            if len(self._echoes) > _MOST_ECHOES:
                self._echoes.popitem(last=False)
            if out.answers_echoes:
                out.ask(now_s, packet.ip_bytes, is_overdue=True)
        elif (packet.protocol, icmp.kind) in _REPLIES and (
            echo := self._echoes.pop((packet.destination, packet.source, icmp.echo), None)
        ):
            back.answers_echoes = True
            back.time(now_s, echo.at_s, is_prompt=True)
            if echo.dont_fragment or echo.ip_bytes <= SMALL_BYTES:
                back.passed.add(now_s, echo.at_s, -echo.ip_bytes)

    def _error(self, now_s: float, icmp: Icmp, quoted: Packet) -> None:
        if icmp.mtu is None:
            return
        reports = self._route(quoted)[1].too_big
        if reports and reports[-1].mtu == icmp.mtu and now_s - reports[-1].end_s < _SAME_TOO_BIG_S:
            reports[-1].end_s = now_s
        else:
            reports.append(TooBig(now_s, now_s, icmp.mtu))

    def _keep_busiest(self, count: int) -> None:
        self._routes.clear()
        for key in sorted(self._pairs, key=lambda key: _rank(self._pairs[key]), reverse=True)[count:]:
            self._pairs.pop(key).forget()
            self.forgotten_pairs += 1

    def _sweep(self) -> None:
        pairs = self._pairs.values()
        while len(pairs) > 1 and (
            sum(len(bins) for pair in pairs for bins in pair.bins()) > MOST_BINS
            or sum(pair.findings() for pair in pairs) > MOST_FINDINGS
        ):
            self._keep_busiest(len(pairs) // 2)
        for leg in (leg for pair in pairs if pair.findings() > MOST_FINDINGS for leg in pair.legs):
            del leg.silences[MOST_FINDINGS // 2 :], leg.stalls[MOST_FINDINGS // 2 :]
            del leg.too_big[MOST_FINDINGS // 2 :]
            self.dropped_findings = True


def _rank(pair: HostPair) -> tuple[bool, int]:
    return any(leg.prompt_ms or leg.loose_ms or leg.too_big for leg in pair.legs), pair.packets


def read_capture(path: Path, progress: Callable[[float], None] = lambda share: None) -> FileEvidence:
    """Follows the busiest pair of hosts. `progress` gets the share of the file that has been read."""
    status, tracker = CaptureStatus(progress), PacketTracker()
    start_s, now_s, misplaced = None, 0.0, 0
    for packet in read_packets(path, status):
        if now_s <= packet.at_s < _YEAR_2200_S:
            now_s = packet.at_s
        elif now_s - _MOST_DISORDER_S <= packet.at_s < now_s:  # a network card's queues take turns
            packet = packet._replace(at_s=now_s)
        else:
            misplaced += 1
            continue
        if start_s is None:
            start_s = now_s
        tracker.add(packet)
    if status.ending == "damaged":
        remedy = f"; `tcpdump -r FILE -c {status.frames} -w NEW` keeps those" if status.frames else ""
        raise BadInput(f"{path}: this capture is damaged after {status.frames:,} packets{remedy}")
    if misplaced > tracker.packets:
        raise BadInput(f"{path}: most packets' times are out of order or impossible; `reordercap` sorts them")
    pairs = tracker.finish(now_s)
    if start_s is None or not pairs:
        cause = "is cut short before its first" if status.ending == "cut" else "holds no usable"
        raise BadInput(f"{path}: this capture {cause} IP packet")
    series, notes = round_trips(pairs[0])
    events = path_events(pairs[0], now_s)
    return FileEvidence(
        kind="packet capture",
        dated=start_s >= _YEAR_1990_S,
        start_s=start_s,
        end_s=now_s,
        series=(series,) if series else (),
        events=tuple(events),
        facts=f"{status.frames:,} packets over {now_s - start_s:,.1f} s",
        notes=(
            *_file_notes(status, tracker, misplaced),
            *_other_paths(pairs, tracker, now_s),
            *notes,
            *_doubts(pairs[0], events, start_s),
        ),
        carried=_carried(pairs[0]),
        load=next(filter(None, map(_load, pairs)), None),
    )


def _carried(pair: HostPair) -> Carried | None:
    counts = pair.counts
    if not len(counts):
        return None
    so_far = np.cumsum(counts.ip_bytes)
    starts_s = np.array(counts.at_s)
    ends_s = np.minimum(starts_s + counts.width_s, np.append(starts_s[1:], np.inf))
    return Carried(np.ravel([starts_s, ends_s], "F"), np.ravel([so_far - counts.ip_bytes, so_far], "F"))


def _load(pair: HostPair) -> CapturedLoad | None:
    """The median size. The busiest pair may have none, if it carries a bulk transfer."""
    count, length_s = pair.requests.total(), pair.last_s - pair.first_s
    if count < _FEWEST_REQUESTS or length_s < 1:
        return None
    sizes, counts = zip(*sorted(pair.requests.items()), strict=True)
    return CapturedLoad(sizes[np.searchsorted(np.cumsum(counts), count / 2, side="right")], count / length_s)


def _file_notes(status: CaptureStatus, tracker: PacketTracker, misplaced: int) -> Iterator[str]:
    if status.ending == "cut":
        yield f"The file is truncated. The {status.frames:,} whole packets before the cut were read."
    if misplaced:
        yield f"Packets skipped because their times are out of order or impossible: {misplaced:,}."
    if tracker.forgotten_flows:
        yield f"Only the {MOST_FLOWS // 2:,} or so connections that were last active were followed at a time."
    if tracker.dropped_findings:
        yield "It holds too many stalls and silences to keep, so later ones are missing. Cut it into parts."


def _other_paths(pairs: Sequence[HostPair], tracker: PacketTracker, end_s: float) -> Iterator[str]:
    if len(pairs) == 1 and not tracker.forgotten_pairs:
        return
    others = f"at least {len(pairs):,}" if tracker.forgotten_pairs else f"{len(pairs):,}"
    note = (
        f"Of {others} pairs of hosts, only the busiest was followed, which has "
        f"{percent(pairs[0].packets / tracker.packets)} of the packets."
    )
    timed = [series for pair in pairs[1:] if (series := round_trips(pair)[0])]
    if bases_ms := [series.values.min() for series in timed]:
        note += f" The others' lowest round trips run from {min(bases_ms):.1f} to {max(bases_ms):.1f} ms."
    kinds = Counter(kind for pair in pairs[1:] for kind in {event.kind for event in path_events(pair, end_s)})
    for kind, count in sorted(kinds.items()):
        note += f" Others with {_WORDS[kind]}: {count:,}."
    yield note + " To follow another, keep only its packets: `tcpdump -r FILE -w NEW host ADDRESS`."


def _doubts(pair: HostPair, events: Sequence[PathEvent], start_s: float) -> Iterator[str]:
    at_s, length_s = pair.pause
    if length_s and not any(event.start_s < at_s + length_s and at_s < event.end_s for event in events):
        yield (
            f"Steady traffic stops for {length_s:.1f} s at {at_s - start_s:.1f} s, with no sign of a sender "
            "trying. That is an idle spell, or an outage between the sender and the capture point."
        )
    if any(leg.is_size_assumed for leg in pair.legs) and any(event.kind == "black_hole" for event in events):
        yield f"With no handshake to tell, packets over {USUAL_MTU} bytes were taken as offloaded segments."
