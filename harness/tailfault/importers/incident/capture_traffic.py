"""Sorts packets into connections and pairs of hosts, and forgets the least of them so as to stay small."""

from collections import OrderedDict

from tailfault.importers.incident.capture_flow import Flow
from tailfault.importers.incident.capture_paths import SMALL_BYTES, HostPair, Leg, TooBig
from tailfault.importers.packets import ACK, FIN, ICMP, ICMP6, RST, SYN, Icmp, Packet, Tcp

MOST_FLOWS, MOST_PAIRS, MOST_BINS, MOST_FINDINGS = 32_768, 4096, 3_000_000, 100_000

_MOST_ECHOES, _MOST_PORTS, _SWEEP_PACKETS = 16_384, 64, 50_000
_ECHOES, _REPLIES = ((ICMP, 8), (ICMP6, 128)), ((ICMP, 0), (ICMP6, 129))
_SAME_TOO_BIG_S = 5.0

_Way = tuple[bytes, bytes, int, int]
_Route = tuple[HostPair, Leg, Leg]
"""A packet's pair of hosts, the leg to its destination, and the leg to its source."""


class Traffic:
    """Packets must come in order of time."""

    def __init__(self) -> None:
        self._pairs: dict[tuple[bytes, bytes], HostPair] = {}
        self._routes: dict[tuple[bytes, bytes], _Route] = {}
        self._flows: OrderedDict[_Way, Flow] = OrderedDict()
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
        self, packet: Packet, tcp: Tcp, ports: tuple[int, int], pair: HostPair, out: Leg, back: Leg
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
            flow = flows[way] = Flow(pair, out, packet, tcp)
        flows.move_to_end(way)
        # A SYN-ACK answers a SYN, even when it is sent again.
        return flow.send(packet, tcp) or flags & (SYN | ACK) == SYN | ACK

    def _echo(self, packet: Packet, icmp: Icmp, out: Leg, back: Leg) -> None:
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
