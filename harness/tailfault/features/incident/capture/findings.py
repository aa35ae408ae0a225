"""What the traffic between two hosts shows of their path.

That is its events (which silences were outages, which stalls a black hole, which resends a burst) and its
round trips.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailfault.analysis.stats.arrays import Floats
from tailfault.features.incident.capture.paths import (
    BIN_S,
    Counts,
    HostLeg,
    HostPair,
    Silence,
    Stall,
    lowest_of_each,
)
from tailfault.features.incident.evidence import MeasuredSeries, PathEvent

_FEWEST_FAILURES, _BY_CHANCE = 3, 0.01
_BURST_GAP_S, _FEWEST_RESENT, _LEAST_SHARE, _RECOVERY_S = 1.0, 5, 0.005, 0.5
_UNROUTED = (64, 128, 255)
_AMPLE_SHARE, _NEAR_S = 0.15, 0.25
_MARGIN, _MARGIN_MS, _STEADY_MS = 1.1, 0.2, 2.0

_Readings = tuple[Floats, Floats]


def path_events(pair: HostPair, end_s: float) -> list[PathEvent]:
    silences = _merged(silence for leg in pair.legs for silence in leg.silences)
    sure = [silence for silence in silences if silence.has_small]
    holes = [hole for leg in pair.legs for hole in _black_holes(leg, sure, end_s)]
    suspects = [(_outage(silence), silence.tries) for silence in silences] + holes
    needed = _beyond_chance(pair.counts, [event for event, _ in suspects])
    events = [hole for hole, failures in holes if failures >= needed]
    events += [
        _outage(silence)
        for silence in silences
        if silence.tries >= needed
        and (silence.has_small or not any(_overlap(silence, hole) for hole in events))
    ]
    for leg in pair.legs:
        events += [
            PathEvent("too_big", each.start_s, each.end_s, mtu=each.mtu or None) for each in leg.too_big
        ]
    events += _bursts(pair.counts, events, end_s)
    return sorted(events, key=lambda event: event.start_s)


def _outage(silence: Silence) -> PathEvent:
    label = "" if silence.has_small else "only large packets were tried"
    return PathEvent(
        "outage", silence.start_s, silence.end_s, silence.end_s - silence.last_try_s, label=label
    )


def _overlap(silence: Silence, event: PathEvent) -> bool:
    return silence.start_s < event.end_s and event.start_s < silence.end_s


def _merged(silences: Iterable[Silence]) -> list[Silence]:
    merged: list[Silence] = []
    for silence in sorted(silences, key=lambda each: each.start_s):
        if merged and silence.start_s < merged[-1].end_s:
            last = merged.pop()
            longer = max(last, silence, key=lambda each: each.tries)
            silence = replace(longer, has_small=last.has_small or silence.has_small)
        merged.append(silence)
    return merged


def _beyond_chance(counts: Counts, suspects: Sequence[PathEvent]) -> int:
    """How many failures in a row the path's everyday loss is unlikely to bring about even once."""
    is_ordinary = ~_explained(np.array(counts.at_s), suspects)
    sent, resent = (float(np.array(each)[is_ordinary].sum()) for each in (counts.sent, counts.resent))
    if not resent:
        return _FEWEST_FAILURES
    loss = min(0.5, resent / sent)
    return max(_FEWEST_FAILURES, math.ceil(math.log(_BY_CHANCE / sent) / math.log(loss)))


def _explained(at_s: Floats, events: Iterable[PathEvent]) -> "np.typing.NDArray[np.bool_]":
    """A sender that backed off goes on resending for up to as long again as it was stuck."""
    is_explained = np.zeros(len(at_s), dtype=bool)
    for event in events:
        until_s = event.end_s + _RECOVERY_S + min(event.end_s - event.start_s, 60)
        first, last = np.searchsorted(at_s, (event.start_s - BIN_S, until_s))
        is_explained[first:last] = True
    return is_explained


@dataclass(frozen=True, eq=False)
class _Passed:
    at_s: Floats
    ip_bytes: Floats

    def largest(self, start_s: float, end_s: float) -> int:
        first, last = np.searchsorted(self.at_s, start_s), np.searchsorted(self.at_s, end_s, side="right")
        return int(self.ip_bytes[first:last].max(initial=0))

    def next_s(self, after_s: float, ip_bytes: int) -> float | None:
        first = np.searchsorted(self.at_s, after_s)
        later = np.flatnonzero(self.ip_bytes[first:] >= ip_bytes)
        return float(self.at_s[first + later[0]]) if len(later) else None


def _black_holes(leg: HostLeg, outages: Sequence[Silence], end_s: float) -> Iterator[tuple[PathEvent, int]]:
    """Each with the number of failures that speak for it."""
    if not leg.stalls:
        return
    at_s, negated = leg.passed.readings()
    passed = _Passed(at_s, -negated)
    stalls = [
        stall
        for stall in leg.stalls
        if not _is_within(stall, outages) and passed.largest(stall.first_s, stall.failed_s) < stall.ip_bytes
    ]
    for group in _uncontradicted(stalls, passed):
        first, failed_s = group[0], max(stall.failed_s for stall in group)
        failures, smallest = sum(stall.failures for stall in group), min(stall.ip_bytes for stall in group)
        # One stuck connection may just be dead, unless it had only now opened or its later bytes arrived.
        if failures < _FEWEST_FAILURES or (
            len(group) == 1 and first.opened_s is None and not first.was_answered
        ):
            continue
        largest = passed.largest(first.first_s, failed_s)
        if not largest and first.opened_s is not None:
            largest = passed.largest(first.opened_s, failed_s)
        if 0 < largest < smallest:
            over_s = passed.next_s(failed_s, smallest) or end_s
            label = "lost before the capture point" if all(stall.is_unseen for stall in group) else ""
            yield (
                PathEvent(
                    "black_hole", first.first_s, over_s, over_s - failed_s, largest, smallest, label=label
                ),
                failures,
            )


def _is_within(stall: Stall, outages: Sequence[Silence]) -> bool:
    index = bisect_right(outages, stall.first_s + 2 * BIN_S, key=lambda outage: outage.start_s)
    return index > 0 and stall.failed_s <= outages[index - 1].end_s


def _uncontradicted(stalls: Iterable[Stall], passed: _Passed) -> Iterator[list[Stall]]:
    """Runs of stalls during which nothing passed that was as large as any of them."""
    group: list[Stall] = []
    until_s, largest, smallest = 0.0, 0, 0
    for stall in sorted(stalls, key=lambda each: each.first_s):
        largest = max(largest, passed.largest(until_s, stall.failed_s)) if group else 0
        if group and largest >= min(smallest, stall.ip_bytes):
            yield group
            group = []
        if not group:
            until_s, largest, smallest = 0.0, passed.largest(stall.first_s, stall.failed_s), stall.ip_bytes
        group.append(stall)
        until_s, smallest = max(until_s, stall.failed_s), min(smallest, stall.ip_bytes)
    if group:
        yield group


def _bursts(counts: Counts, others: Sequence[PathEvent], end_s: float) -> list[PathEvent]:
    at_s, sent, resent = np.array(counts.at_s), np.array(counts.sent), np.array(counts.resent)
    lossy = np.flatnonzero((resent > 0) & ~_explained(at_s, others))
    breaks = np.flatnonzero(np.diff(at_s[lossy]) > _BURST_GAP_S + counts.width_s) + 1
    bursts = []
    for run in np.split(lossy, breaks):
        if (count := resent[run].sum()) >= _FEWEST_RESENT:
            share = float(count / sent[run[0] : run[-1] + 1].sum())
            until_s = min(end_s, float(at_s[run[-1]]) + counts.width_s)
            if share >= _LEAST_SHARE:
                bursts.append(PathEvent("retransmissions", float(at_s[run[0]]), until_s, share=share))
    return bursts


def round_trips(pair: HostPair) -> tuple[MeasuredSeries | None, list[str]]:
    """It stands on the far leg's readings. The near leg's are added, and are next to nothing at a host."""
    legs = sorted((leg for leg in pair.legs if leg.prompt_ms or leg.loose_ms), key=_distance)
    if not legs:
        return None, ["No round trip could be timed: that takes TCP or ping, captured in both directions."]
    far, notes = legs[-1], []
    at_s, values = _trusted(far)
    if len(far.prompt_ms) < _AMPLE_SHARE * len(far.loose_ms):
        if loose := _steady(*far.loose_ms.readings()):
            at_s, values = loose
            notes.append(
                "Few packets called for an ACK at once, so round trips include delayed ACKs and the server's "
                "time, and a rise of up to 200 ms may be the server's. A ping log would tell."
            )
        else:
            notes.append(
                "Few packets called for an ACK at once, and the others' delays are too uneven to use, so "
                "a change in the round trip may be missed. A ping log would tell."
            )
    if not len(at_s):
        return None, notes
    if len(legs) > 1 and legs[0].prompt_ms:
        values = values + _at(at_s, *_trusted(legs[0]))
    if (width_s := max(far.prompt_ms.width_s, far.loose_ms.width_s)) > _NEAR_S:
        notes.append(f"The capture is long, so it has one round trip for every {width_s:g} s.")
    return MeasuredSeries("rtt_ms", at_s, values), notes


def _distance(leg: HostLeg) -> tuple[bool, float]:
    """A host whose packets passed a router is further than one whose packets did not."""
    typical_ms = leg.prompt_ms.readings()[1].mean() if leg.prompt_ms else leg.loose_ms.readings()[1].min()
    return leg.hop_limit not in _UNROUTED, float(typical_ms)


def _trusted(leg: HostLeg) -> _Readings:
    """The prompt readings, and each loose one that is as low as those on both sides of it."""
    at_s, values = leg.prompt_ms.readings()
    if not len(at_s):
        return at_s, values
    loose_s, loose_ms = leg.loose_ms.readings()
    after = np.searchsorted(at_s, loose_s)
    lower_ms = np.minimum(values[np.maximum(after - 1, 0)], values[np.minimum(after, len(at_s) - 1)])
    is_low = loose_ms <= lower_ms * _MARGIN + _MARGIN_MS
    at_s, values = np.append(at_s, loose_s[is_low]), np.append(values, loose_ms[is_low])
    order = np.argsort(at_s, kind="stable")
    return at_s[order], values[order]


def _steady(at_s: Floats, values: Floats) -> _Readings | None:
    """The finest lower envelope that does not jump about, if there is one."""
    for count in (1, 2, 4, 8):
        low_s, low_ms = lowest_of_each(count, at_s, values)
        if len(low_ms) < 2 or np.quantile(np.abs(np.diff(low_ms)), 0.8) <= _STEADY_MS + 0.1 * low_ms.min():
            return low_s, low_ms
    return None


def _at(times_s: Floats, at_s: Floats, values: Floats) -> Floats:
    """The nearest reading to each time, or the usual one where none is near."""
    nearest = np.searchsorted((at_s[1:] + at_s[:-1]) / 2, times_s)
    return np.where(np.abs(at_s[nearest] - times_s) <= _NEAR_S, values[nearest], np.median(values))
