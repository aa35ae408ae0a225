"""Shares out the time that a fault added among the mechanisms, each only as far as its evidence goes."""

from collections.abc import Mapping
from dataclasses import dataclass

from tailfault.analysis.diagnosis.symptoms import Symptoms
from tailfault.analysis.explanations import Mechanism

SHORTEST_TIMER_MS = 180
"""A little under the least that Linux waits before it resends."""
HELD_ACK_MS = 44
"""How long a server may hold back an acknowledgement for its answer to carry, and one tick more."""
LESSER_SHARE = 0.15
_LEADING_SHARE = 0.4
MOST_ROUND_TRIPS = 4
"""Of one call: a handshake, TLS, and an upload that starts slowly."""
_NOISE_MS = 1.0


@dataclass(frozen=True)
class Account:
    added_ms: float
    parts_ms: Mapping[Mechanism, float]
    """Largest first. With `own_lag_ms`, they add up to no more than `added_ms`."""
    own_lag_ms: float = 0
    refusals: bool = False
    """Most of the harm was requests that the server turned away."""
    server_by_exclusion: bool = False
    server_awaited_upload: bool = False
    """The server's own time rose because its clock ran while the network held up the request."""
    path_or_server: bool = False
    """The round trip rose, but by no more than a slower server's held acknowledgements would make it."""

    @property
    def mechanism(self) -> Mechanism:
        if self.refusals:
            return "server_backlog"
        leading = (name for name, ms in self.parts_ms.items() if ms >= _LEADING_SHARE * self.added_ms)
        return next(leading, "unexplained")

    @property
    def also(self) -> tuple[Mechanism, ...]:
        shown = (name for name, ms in self.parts_ms.items() if ms >= LESSER_SHARE * self.added_ms)
        return tuple(name for name in shown if name != self.mechanism)


class _Purse:
    def __init__(self, ms: float) -> None:
        self.left_ms = ms
        self.parts_ms: dict[Mechanism, float] = {}

    def pay(self, mechanism: Mechanism, ms: float) -> None:
        if (ms := min(ms, self.left_ms)) > 0:
            self.parts_ms[mechanism] = self.parts_ms.get(mechanism, 0) + ms
            self.left_ms -= ms


def account_for(seen: Symptoms) -> Account:
    """What was measured outright is paid first, and what is inferred comes out of the rest."""
    added_ms = seen.time.gain
    own_lag_ms = min(seen.send_lag.gain, added_ms)
    purse = _Purse(added_ms - own_lag_ms)
    queue_ms = _queue_ms(seen)
    server_ms = _server_ms(seen, queue_ms)
    purse.pay("server_backlog", server_ms)

    doubtful_ms = 0 if queue_ms else _doubtful_rtt_ms(seen)
    path_ms = _path_ms(seen, queue_ms, doubtful_ms)
    purse.pay("queueing", queue_ms)
    purse.pay("longer_path", path_ms)

    loss: Mechanism = "black_hole" if _loses_only_large_packets(seen, queue_ms) else "retransmit_timeouts"
    purse.pay(loss, purse.left_ms * min(1, 2 * seen.timed_out.gain))
    purse.pay(loss, seen.probe_wait.gain)
    if purse.left_ms >= SHORTEST_TIMER_MS / 2 and nodes_timed_out(seen):
        purse.pay(loss, _beyond_the_fastest_ms(seen, purse))
    if trip_ms := queue_ms + path_ms:
        more_ms = min(purse.left_ms, _further_trips_ms(seen, trip_ms))
        purse.pay("queueing", more_ms * queue_ms / trip_ms)
        purse.pay("longer_path", more_ms * path_ms / trip_ms)
    # A round trip that grows suddenly brings needless resends too, and those cost next to nothing.
    if purse.left_ms >= SHORTEST_TIMER_MS / 2 or seen["drops"].leapt(1):
        if seen.resent.known:
            purse.pay(loss, purse.left_ms * min(1, 2 * seen.resent.gain))
        elif nodes_resent(seen):
            purse.pay(loss, _beyond_the_fastest_ms(seen, purse))

    by_exclusion = _only_the_server_is_left(seen, purse.left_ms, doubtful_ms)
    if by_exclusion:
        purse.pay("server_backlog", purse.left_ms)
    return Account(
        added_ms=added_ms,
        parts_ms=dict(sorted(purse.parts_ms.items(), key=lambda part: -part[1])),
        own_lag_ms=own_lag_ms,
        refusals=_mostly_refusals(seen),
        server_by_exclusion=by_exclusion,
        server_awaited_upload=server_ms < seen.server.gain,
        path_or_server=doubtful_ms > 0 and not by_exclusion,
    )


def nodes_timed_out(seen: Symptoms) -> bool:
    """Often enough to have struck the tail. A lost answer shows nowhere else."""
    return seen["tcp_timeouts"].leapt(seen.tail_per_s / 4)


def nodes_resent(seen: Symptoms) -> bool:
    return seen["tcp_retransmits"].leapt(seen.tail_per_s / 4)


def _mostly_refusals(seen: Symptoms) -> bool:
    """A proxy answers 503 too, when the network cuts it off from the server."""
    if seen.link_went_down or seen["too_big"].leapt():
        return False
    return seen.refused.gain > max(seen.failed.gain / 2, 0.01 if seen.time.gain > _NOISE_MS else 0)


def _server_ms(seen: Symptoms, queue_ms: float) -> float:
    """Many servers start their clock at the request's head, and so count a slow upload as their own time."""
    after_upload_ms = max(0, seen.time.gain - seen.transfer.gain)
    lost = seen.timed_out.gain > 0.25 or seen.probe_wait.gain > seen.time.gain / 4
    held_up = lost or queue_ms > 0 or seen.rtt.gain > HELD_ACK_MS * seen.stages
    overlaps = seen.server.gain > after_upload_ms + HELD_ACK_MS * seen.stages
    return after_upload_ms if held_up and overlaps and seen.transfer.known else seen.server.gain


def _beyond_the_fastest_ms(seen: Symptoms, purse: _Purse) -> float:
    """What a node's counters may claim: a delay that all requests share, shorter than a timer, is no loss."""
    shared_ms = seen.fastest_nearby.gain if seen.fastest_nearby.gain < SHORTEST_TIMER_MS else 0
    return purse.left_ms - max(0, shared_ms - sum(purse.parts_ms.values()))


def _queue_ms(seen: Symptoms) -> float:
    """A queue that left the workload's round trips and uploads alone was not on its path."""
    queue_ms = seen["queue_ms"].gain
    elsewhere = seen.rtt.rise < queue_ms / 10 and seen.transfer.gain < queue_ms / 4
    return 0 if queue_ms < _NOISE_MS or elsewhere else queue_ms


def _doubtful_rtt_ms(seen: Symptoms) -> float:
    """The round trip's rise, if it may be the server's, whose answer carries the acknowledgement."""
    if seen.server.known or seen.rtt_of != "sockets" or seen.rtt.gain < _NOISE_MS:
        return 0
    # A handshake is answered at once, so it is a clean round trip.
    if seen.handshake.fault - seen.rtt.control > seen.rtt.gain / 2 or seen.transfer.gain > seen.time.gain / 2:
        return 0
    return seen.rtt.gain if seen.rtt.gain <= HELD_ACK_MS else 0


def _path_ms(seen: Symptoms, queue_ms: float, doubtful_ms: float) -> float:
    """A longer path slows every request, the fastest too."""
    rise_ms = seen.rtt.gain - doubtful_ms
    if seen.rtt_of != "uploads" and seen.rtt.gain <= HELD_ACK_MS:
        rise_ms -= seen.server.gain
    if rise_ms < _NOISE_MS or queue_ms > rise_ms / 2:
        return 0
    return 0 if seen.fastest_nearby.rise < rise_ms / 2 else rise_ms - queue_ms


def _further_trips_ms(seen: Symptoms, trip_ms: float) -> float:
    most_ms = (MOST_ROUND_TRIPS * seen.stages - 1) * trip_ms
    if seen.server.known or not seen.transfer.known:
        return most_ms
    # With no word from the server, time spent waiting for its answer is not the network's to claim.
    held_ms = min(HELD_ACK_MS * seen.stages, max(0, seen.fastest_nearby.gain - seen.transfer.gain))
    return min(most_ms, seen.transfer.gain + held_ms - trip_ms)


def _loses_only_large_packets(seen: Symptoms, queue_ms: float) -> bool:
    congested = queue_ms > 0 or seen.queue_overflowed
    if seen["too_big"].leapt(seen.tail_per_s):
        return True
    return seen.large_alone_stall and not congested and not seen.link_went_down


def _only_the_server_is_left(seen: Symptoms, left_ms: float, doubtful_ms: float) -> bool:
    """It takes evidence that the network stood still: a round trip that was measured, and no resends."""
    if seen.server.known or left_ms < LESSER_SHARE * seen.time.gain or left_ms <= 0:
        return False
    if seen.resent.gain > 0.25 or nodes_resent(seen) or seen.transfer.gain > left_ms / 2:
        return False
    if seen["server_waiting"].leapt(1) and not seen.rtt.gain - doubtful_ms > left_ms / 4:
        return True
    resends_seen = seen.resent.known or seen["tcp_retransmits"].known
    moved_ms = seen.rtt.gain - doubtful_ms
    clear_of_doubt = (
        left_ms > max(2 * doubtful_ms, HELD_ACK_MS * seen.stages)
        or seen.handshake.fault < left_ms / 4
        or (seen.rtt_of == "sockets" and seen.rtt.gain < left_ms / 20)
    )
    return seen.rtt.known and resends_seen and moved_ms < left_ms / 4 and clear_of_doubt
