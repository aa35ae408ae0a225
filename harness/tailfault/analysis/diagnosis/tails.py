"""Picks the requests that speak for a percentile, with a fault and without."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailfault.analysis.arrays import Floats, Indices, Span, cuts, divide
from tailfault.analysis.coincidence import sub_windows
from tailfault.analysis.diagnosis.picked import largest, places_in
from tailfault.analysis.ledger import Ledger, Observations
from tailfault.analysis.percentiles import median_of_known
from tailfault.analysis.power import CLEAR_BELOW, MATERIAL_EFFECT
from tailfault.analysis.result import Endpoint
from tailfault.analysis.traffic import Traffic

_LEAST_TAIL, _MOST_TAIL, _MOST_SAMPLED = 3, 500, 20_000
_NEIGHBOURS = 10
_MOST_PARTS = 10_000


@dataclass(frozen=True)
class Question:
    """Why is this percentile worse in `fault` than in `control`?"""

    endpoint: Endpoint
    percentile: float | None
    control: Sequence[Span]
    fault: Sequence[Span]
    by_sub_windows: bool = False
    """The percentile is the median sub-window's, as in a timeline, and not that of a fault's onset."""


@dataclass(frozen=True)
class Waits:
    """A signal with each failure at the time that it really took, and the request behind each wait."""

    signal: Observations
    ms: Floats
    due_s: Floats


@dataclass(frozen=True)
class Side:
    """Places in `waits` (`tail`), and in the traffic (`tail_requests` and `sample`)."""

    waits: Waits
    spans: Sequence[Span]
    tail: Indices
    tail_per_s: float
    tail_requests: Indices
    sample: Indices

    @property
    def ms(self) -> Floats:
        return self.waits.ms[self.tail]

    @property
    def waiting(self) -> Floats:
        """When each of the tail began and ended its wait."""
        began_s = self.waits.signal.at_s[self.tail]
        return np.column_stack([began_s, began_s + self.ms / 1000])


def signal_of(question: Question, ledger: Ledger) -> Observations:
    """A rise in failures is looked for in the wait in which most of them happened."""
    named = [signal for signal in ledger.endpoints if signal.endpoint == question.endpoint]
    return max(
        named or ledger.timed,
        key=lambda signal: sum(np.isinf(signal.ms[cut]).sum() for cut in cuts(signal.at_s, question.fault)),
    )


def waits_of(signal: Observations, traffic: Traffic) -> Waits:
    due_s = traffic.due_s[signal.rows]
    failed = np.flatnonzero(np.isinf(signal.ms))
    if not len(failed):
        return Waits(signal, signal.ms, due_s)
    ended_s = due_s[failed] + np.nan_to_num(traffic.column("latency_ms")[signal.rows[failed]]) / 1000
    ms = signal.ms.copy()
    ms[failed] = 1000 * np.maximum(ended_s - signal.at_s[failed], 0)
    return Waits(signal, ms, due_s)


def sides_of(question: Question, waits: Waits, traffic: Traffic) -> tuple[Side, Side]:
    percentile = question.percentile or 99.0
    parts = sub_windows(waits.signal) if question.by_sub_windows else 1
    control, fault, least = question.control, question.fault, _LEAST_TAIL
    if parts > 1 and fault:
        fault, least = [part for span in fault for part in divide(span, parts)], 1
        step_s = max(usual_length_s(fault), sum(span.length_s for span in control) / _MOST_PARTS, 1e-3)
        control = [part for span in control for part in divide(span, max(1, round(span.length_s / step_s)))]
    usual, worst = (_slowest(waits, spans, percentile, least) for spans in (control, fault))
    usual_ms = median_of_known(waits.ms[usual])
    due = places_in(cuts(waits.signal.at_s, question.fault))
    failed = due[np.isinf(waits.signal.ms[due])]
    only_by_failures = (
        len(failed) > len(due) * (1 - percentile / 100)
        and median_of_known(waits.ms[worst]) < (1 + CLEAR_BELOW) * usual_ms
    )
    if question.endpoint == "failed" or only_by_failures:
        worst = failed
    elif (harmed := waits.ms[worst] > (1 + MATERIAL_EFFECT) * usual_ms).any():
        # Where a fault strikes only now and then, the tail of a spared window says nothing about it.
        worst = worst[harmed]
    return _side(waits, usual, question.control, traffic), _side(waits, worst, question.fault, traffic)


def usual_length_s(spans: Sequence[Span]) -> float:
    return median_of_known(np.array([span.length_s for span in spans]))


def _slowest(waits: Waits, spans: Sequence[Span], percentile: float, least: int) -> Indices:
    """Of each span, the requests of which the percentile is the median."""
    share = 2 * (1 - percentile / 100)
    each = [
        cut.start + largest(waits.ms[cut], max(least, round(share * (cut.stop - cut.start))))
        for cut in cuts(waits.signal.at_s, spans)
    ]
    return np.concatenate([np.empty(0, np.intp), *each])


def _side(waits: Waits, slowest: Indices, spans: Sequence[Span], traffic: Traffic) -> Side:
    """The tail is the middle half of `slowest`, so that no stray hiccup speaks for the fault."""
    ordered = slowest[np.argsort(waits.ms[slowest], kind="stable")]
    middle = ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4]
    tail = middle[:: 1 + len(middle) // _MOST_TAIL]
    return Side(
        waits=waits,
        spans=spans,
        tail=tail,
        tail_per_s=len(slowest) / max(sum(span.length_s for span in spans), 1e-3),
        tail_requests=waits.signal.rows[tail].astype(np.intp),
        sample=sample_of(traffic, spans),
    )


def sample_of(traffic: Traffic, spans: Sequence[Span]) -> Indices:
    return places_in(cuts(traffic.due_s, spans), _MOST_SAMPLED)


def fastest_nearby_ms(side: Side) -> float:
    """Within the request's own span; of its two sides the slower, since the fault may begin or end there."""
    ms, own = side.waits.ms, cuts(side.waits.signal.at_s, side.spans)
    starts = [cut.start for cut in own]
    around = []
    for at in side.tail.tolist():
        cut = own[bisect_right(starts, at) - 1]
        first, past = max(cut.start, at - _NEIGHBOURS), min(cut.stop, at + _NEIGHBOURS + 1)
        halves = [half for half in (ms[first : at + 1], ms[at:past]) if len(half) > _NEIGHBOURS]
        around.append(max(half.min() for half in halves or [ms[first : max(past, at + 1)]]))
    return median_of_known(np.array(around, dtype=float))
