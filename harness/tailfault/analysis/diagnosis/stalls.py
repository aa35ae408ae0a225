"""Which traffic stalled and which passed. That tells an outage and a black hole from scattered loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tailfault.analysis.diagnosis.picked import Picked
from tailfault.analysis.diagnosis.sockets import never_connected, took_a_timer
from tailfault.analysis.diagnosis.symptoms import SHORTEST_TIMER_MS
from tailfault.analysis.stats.arrays import Flags, Floats, Span, cuts

_ALWAYS_FITS_BYTES = 576
_ENOUGH = 10
_FEWEST_TOGETHER = 3
_BY_CHANCE = 0.01
_MOST_LOOKED_AT = 200


@dataclass(frozen=True)
class Streams:
    """Rows of start and end."""

    lives: Floats
    """From each one's first token to its end."""
    gaps: Floats
    """Each one's longest in each window with the fault."""
    usual_gap_ms: float

    @property
    def stalled(self) -> Flags:
        flags: Flags = 1000 * (self.gaps[:, 1] - self.gaps[:, 0]) > self.usual_gap_ms / 2 + SHORTEST_TIMER_MS
        return flags

    def stalled_together(self) -> bool:
        stalls = self.gaps[self.stalled]
        at_s = stalls[:: 1 + len(stalls) // _MOST_LOOKED_AT, 0] + SHORTEST_TIMER_MS / 1000
        stuck, alive = (_under_way(each, at_s) for each in (stalls, self.lives))
        together = (stuck >= _FEWEST_TOGETHER) & (stuck >= 0.7 * alive)
        return bool(len(at_s) and together.mean() >= 0.5)


@dataclass(frozen=True)
class Stalls:
    requests: Picked
    """The fault's."""
    at_s: Floats
    spans: Sequence[Span]
    usual_ms: float
    streams: Streams | None = None

    def large_alone(self, answers_timed_out_per_s: float) -> Literal["requests", "answers"] | None:
        """An outage or heavy loss stops small packets too, and light loss lets most large ones through."""
        small, on_the_way = self._small_packets_stalled(), self._on_the_way()
        if len(small) < _ENOUGH / 2 or small.mean() > 0.05:
            return None
        sizes = self.requests.bytes_sent[(self.requests.bytes_sent > _ALWAYS_FITS_BYTES) & on_the_way]
        if len(sizes) >= _ENOUGH:
            large = on_the_way[self.requests.bytes_sent >= np.median(sizes)]
            return "requests" if large.mean() >= 0.6 else None
        # The same segment was lost again and again, and each such answer set off the server's timer.
        waits_ms = np.nansum(
            [self.requests.wait_ms, self.requests.receive_ms * (self.streams is None)], axis=0
        )
        stuck = np.count_nonzero(~on_the_way & (waits_ms > self.usual_ms + 3 * SHORTEST_TIMER_MS))
        timeouts = answers_timed_out_per_s * sum(span.length_s for span in self.spans)
        return "answers" if stuck >= max(_ENOUGH, 10 * on_the_way.sum()) and timeouts >= stuck / 2 else None

    def all_stalled(self) -> bool:
        """Every stream stalled at one instant, or more requests in a row than scattered loss would strike."""
        if self.streams and self.streams.stalled_together():
            return True
        stalled, small_too = self._on_the_way(), self._small_packets_stalled().sum() >= _FEWEST_TOGETHER
        outages = [_is_outage(stalled[cut], small_too) for cut in cuts(self.at_s, self.spans)]
        return bool(outages and np.mean(outages) >= 0.5)

    def _on_the_way(self) -> Flags:
        """The requests that stalled before the server's TCP had them."""
        requests = self.requests
        slow = np.nansum([requests.connect_ms, requests.upload_ms], axis=0) > SHORTEST_TIMER_MS
        flags: Flags = (took_a_timer(requests, self.usual_ms) > 0) | (slow & (requests.retransmits > 0))
        return flags

    def _small_packets_stalled(self) -> Flags:
        """One for each handshake, each request that fits any path, and each stream's tokens in a window."""
        requests = self.requests
        handshakes = never_connected(requests) | (requests.connect_ms > self.usual_ms + SHORTEST_TIMER_MS)
        short = (requests.bytes_sent > 0) & (requests.bytes_sent <= _ALWAYS_FITS_BYTES)
        tokens = [self.streams.stalled] if self.streams else []
        return np.concatenate(
            [handshakes[~np.isnan(requests.connect_ms)], self._on_the_way()[short], *tokens]
        )


def _is_outage(stalled: Flags, small_too: bool) -> bool:
    """A black hole stops every large request too, so a run that fills the span needs small packets in it."""
    edges = np.flatnonzero(np.diff(stalled, prepend=False, append=False))
    run = int((edges[1::2] - edges[::2]).max(initial=0))
    if run < _FEWEST_TOGETHER:
        return False
    if run >= 0.6 * len(stalled):
        return small_too
    elsewhere = (stalled.sum() - run + 1) / (len(stalled) - run + 2)
    return bool(len(stalled) * elsewhere**run < _BY_CHANCE)


def _under_way(spans: Floats, at_s: Floats) -> Floats:
    begun, ended = (np.searchsorted(np.sort(edges), at_s) for edges in spans.T)
    return (begun - ended).astype(float)
