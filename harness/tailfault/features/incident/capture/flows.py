"""Follows one direction of a TCP connection, and tells its leg what was timed, what passed and what stuck."""

import math
from dataclasses import dataclass

from tailfault.features.incident.capture.paths import SMALL_BYTES, HostLeg, HostPair, Stall
from tailfault.importers.packets import ACK, FIN, SYN, Packet, Tcp, ahead

USUAL_MTU = 1500

_MOST_IN_FLIGHT = 32
_COPY_S, _RECENT_PACKETS = 0.003, 1024
_FIRST_TIMEOUT_S, _FRESH_S = 0.2, 1.0
_LEAST_REQUEST_BYTES = 100
"""Less is HTTP/2's or TLS's own talk."""


@dataclass(slots=True)
class _Sent:
    start: int
    end: int
    at_s: float
    ip_bytes: int


class TcpFlow:
    """Sequence numbers are unwrapped, so they compare as plain numbers.

    Every packet passes through `send` or `answer`, so their usual path makes few calls.
    """

    def __init__(self, pair: HostPair, leg: HostLeg, packet: Packet, tcp: Tcp) -> None:
        self.pair, self.leg = pair, leg
        self.first = tcp.sequence if tcp.flags & SYN else None
        self._opened_s = packet.at_s if tcp.flags & SYN else -math.inf
        self._next = tcp.sequence
        self._acked: int | None = None
        self._in_flight: list[_Sent] = []
        self._last = packet
        self._hop_limit = packet.hop_limit
        self._resent_s = -math.inf
        self._headers, self._mtu = 0, leg.mtu
        self._is_window_shut = False
        self._stall: Stall | None = None
        self._stalled_at = 0
        self._retried_s, self._retried_bytes = 0.0, 0
        from_higher_port = bool(packet.ports and packet.ports[0] > packet.ports[1])
        self._is_client = not tcp.flags & ACK if tcp.flags & SYN else from_higher_port
        self._asked_from: int | None = None
        """Where the bytes begin that a client has sent since its server last did."""
        self._is_handshake = False

    def send(self, packet: Packet, tcp: Tcp) -> bool:
        """Takes a segment with data, SYN or FIN. False if it was seen before, and so is no sign of life."""
        now_s, payload, is_syn, leg = packet.at_s, tcp.payload_bytes, tcp.flags & SYN, self.leg
        start = self._next + ahead(tcp.sequence, self._next)
        end = start + payload + (1 if tcp.flags & (SYN | FIN) else 0)
        if payload <= 1 and not is_syn and (self._is_window_shut or end == self._acked):
            return True  # a window probe or a keep-alive
        ip_bytes, segments, mtu = packet.ip_bytes, 1, self._mtu or leg.mtu or USUAL_MTU
        self._headers = headers = ip_bytes - payload
        if mtu <= headers:
            mtu = headers + 1
        if ip_bytes > mtu:  # with offloads, one packet here is several segments on the wire
            ip_bytes, segments = mtu, -(-payload // (mtu - headers))
            leg.is_size_assumed |= not leg.mtu
        is_new = start >= self._next
        if is_new:
            if start > self._next and self._stall is None and self._acked is not None:
                self._find_gap(now_s, min(start - self._next + headers, mtu))
            if len(self._in_flight) < _MOST_IN_FLIGHT:
                self._in_flight.append(_Sent(start, end, now_s, ip_bytes))
            if payload and self._is_client and self._asked_from is None:
                self._asked_from, self._is_handshake = start, tcp.is_tls_handshake
            self._hop_limit, self._next = packet.hop_limit, end
        else:
            is_copy = self._is_copy(packet, tcp, start)
            self._next = max(self._next, end)
            if is_copy:
                return False
            self._resend(now_s, start, ip_bytes)
        self._last = packet
        # A SYN to a port that never answered may have met a firewall, and a FIN a peer that has left.
        if payload or (is_syn and packet.ports and packet.ports[1] in leg.open_ports):
            leg.ask(now_s, ip_bytes, is_overdue=not (is_new and payload))
            self.pair.counts.add(now_s, segments, 0 if is_new else segments, packet.ip_bytes)
        return is_new

    def answer(self, now_s: float, tcp: Tcp) -> None:
        """Takes an ACK from the other end."""
        self._is_window_shut = not tcp.window
        acked, before = self._next + ahead(tcp.acknowledged, self._next), self._acked
        if before is None or acked > before:
            self._acked = acked
            if self._stall and acked > self._stalled_at:
                self._unstall(now_s, self._stall)
            if self._in_flight:
                self._retire(now_s, acked, before)
        elif self._stall and not tcp.payload_bytes:
            self._stall.was_answered = True
        if tcp.payload_bytes and self._asked_from is not None and acked > self._asked_from:
            self._end_request()
        if tcp.sacked:
            self._credit(now_s, *(self._next + ahead(edge, self._next) for edge in tcp.sacked))

    def close(self, now_s: float) -> None:
        """A gap that the receiver still waits on has failed once at least."""
        stall = self._stall
        if stall and stall.is_unseen and stall.was_answered and now_s - stall.first_s > 2 * _FIRST_TIMEOUT_S:
            self._keep_gap(stall, self._last.at_s, fewest=1)
        self._stall = None
        self._end_request()

    def _end_request(self) -> None:
        size = 0 if self._asked_from is None else self._next - self._asked_from
        if size >= _LEAST_REQUEST_BYTES and not self._is_handshake:
            self.pair.requests[round(size, 2 - len(str(size)))] += 1
        self._asked_from = None

    def _is_copy(self, packet: Packet, tcp: Tcp, start: int) -> bool:
        """Seen again on another interface, duplicated or overtaken, as against sent again."""
        last = self._last
        if packet.hop_limit == self._hop_limit - 1:
            return True
        if (
            0 < (last.identification - packet.identification) & 0xFFFF < _RECENT_PACKETS
            and not tcp.flags & SYN
        ):
            return True
        if self._stall and self._stall.is_unseen and start >= self._stalled_at:
            return packet.at_s - self._stall.first_s < _COPY_S
        since_s = packet.at_s - min(_COPY_S, self.leg.rtt_s)  # too soon for the sender to know of a loss
        if any(sent.start == start and sent.at_s > since_s for sent in self._in_flight):
            return True
        is_same = last.tcp == tcp and last.identification == packet.identification
        return is_same and packet.at_s - last.at_s < _COPY_S

    def _find_gap(self, now_s: float, ip_bytes: int) -> None:
        self._stall, self._stalled_at = Stall(now_s, now_s, ip_bytes, 0, is_unseen=True), self._next
        self._retried_bytes = 0

    def _keep_gap(self, stall: Stall, until_s: float, fewest: int) -> None:
        """The resends were not seen. A sender that doubles its timeout made at least these."""
        timeout_s = _FIRST_TIMEOUT_S + 2 * sum(leg.rtt_s for leg in self.pair.legs)
        waited_s = max(0.0, until_s - stall.first_s)
        stall.failures = max(int(math.log2(1 + waited_s / timeout_s)), 1)
        stall.failed_s = stall.first_s + max(0.0, waited_s - timeout_s) / 4
        if stall.failures >= fewest and stall.ip_bytes > SMALL_BYTES:
            self.leg.stalls.append(stall)

    def _resend(self, now_s: float, start: int, ip_bytes: int) -> None:
        self._resent_s, stall = now_s, self._stall
        if stall and stall.is_unseen and start == self._stalled_at:
            self._keep_gap(stall, now_s, fewest=2)
            self._stall = Stall(now_s, now_s, ip_bytes, 0)
        elif start != self._acked or (stall and stall.is_unseen):
            return
        elif stall is None:
            head = self._in_flight[0] if self._in_flight else None
            first_s = head.at_s if head and head.start <= start else now_s
            opened_s = self._opened_s if first_s - self._opened_s < _FRESH_S else None
            self._stall, self._stalled_at = Stall(first_s, first_s, ip_bytes, 1, opened_s=opened_s), start
        else:
            stall.failures += 1
            stall.failed_s, stall.ip_bytes = self._retried_s, self._retried_bytes
            if stall.failures == 2 and stall.ip_bytes > SMALL_BYTES:
                self.leg.stalls.append(stall)
            if SMALL_BYTES <= ip_bytes < stall.ip_bytes:  # it probes for a size that passes
                self._mtu = ip_bytes
        self._retried_s, self._retried_bytes = now_s, ip_bytes

    def _unstall(self, now_s: float, stall: Stall) -> None:
        if self._retried_bytes:
            self.leg.passed.add(now_s, self._retried_s, -self._retried_bytes)
        if self._retried_bytes >= stall.ip_bytes:
            stall.opened_s = None
        self._stall = None

    def _retire(self, now_s: float, acked: int, before: int | None) -> None:
        in_flight, newest = self._in_flight, None
        while in_flight and in_flight[0].start < acked:
            newest = in_flight[0]
            # Karn's rule: after a resend, nobody can tell which sending an ACK answers.
            if newest.at_s > self._resent_s:
                size, covered = newest.ip_bytes, acked - newest.start + self._headers
                self.leg.passed.add(now_s, newest.at_s, -size if size < covered else -covered)
            if newest.end > acked:
                break
            del in_flight[0]
        if newest and newest.end >= acked and newest.at_s > self._resent_s:
            # A receiver may sit on the ACK of one segment, but not on that of a SYN or of two.
            full = (self._mtu or self.leg.mtu or USUAL_MTU) - self._headers
            is_prompt = newest.start == self.first or (before is not None and acked - before > full)
            self.leg.time(now_s, newest.at_s, is_prompt)

    def _credit(self, now_s: float, left: int, right: int) -> None:
        for sent in self._in_flight:
            if left < sent.end <= right and sent.at_s > self._resent_s:
                arrived = min(sent.ip_bytes, sent.end - left + self._headers)
                self.leg.passed.add(now_s, sent.at_s, -arrived)
