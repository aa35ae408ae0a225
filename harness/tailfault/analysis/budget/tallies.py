"""From one round's run to a tally for each window and limit, less what says nothing about the service."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tailfault.analysis.arrays import Floats, Span, cuts, divide
from tailfault.analysis.binomial import shows_more_than
from tailfault.analysis.budget.levels import Tally
from tailfault.analysis.conditions import History
from tailfault.analysis.own_lag import AMPLIFIED, confessions
from tailfault.analysis.percentiles import count_over, in_order, select
from tailfault.analysis.power import allowed_share
from tailfault.analysis.subject import Subject
from tailfault.records import CONTROL
from tailfault.store.model import Objective, Window
from tailfault.store.run import Run

GENERATOR = "the load generator fell behind"
UNCONFIRMED = "the fault was not confirmed"
UNTOUCHED = "the fault met none of the workload's packets"
BACKLOG = "late requests of an earlier window were still waiting"
OWN_LAG = "our own lag could explain its late requests"
BAD_CONTROLS = "its block's controls were over the limit too"

STEADY_WINDOWS = 4
_SETTLING_TRIPS = 3
_SLICE_S = 0.1
_NEGLIGIBLE_LAG = 0.03
"""Of the limit."""
_FOREVER_MS = 1e12


class Counted(NamedTuple):
    objective: int
    """Its place among the objectives."""
    condition: str
    tally: Tally


@dataclass(frozen=True)
class Reach:
    """Which requests meet a window's fault in full."""

    request_s: Sequence[float]
    """For each objective, how long what it measures takes with no fault."""
    added_s: float = 0.0
    """What the round's harshest level adds to that."""
    strikes_at_start: bool = False
    """An outage opens its window, and so strikes requests that were due before it."""

    @property
    def settling_s(self) -> float:
        """A path that has just grown longer needs more connections, which one that is long already has."""
        return _SETTLING_TRIPS * self.added_s

    def span(self, objective: int, window: Window) -> Span:
        margin_s = self.request_s[objective]
        if self.strikes_at_start:
            return Span(window.start_s - margin_s, window.end_s - margin_s)
        return Span(window.start_s + self.settling_s, window.end_s - margin_s - self.added_s)


def subjects_of(run: Run, history: History) -> dict[str, Subject]:
    processes = list(confessions(run).values())
    return {name: Subject.of(run, name, history, processes) for name in run.manifest.workloads}


def request_s(subject: Subject, objective: Objective) -> float:
    """How long nine in ten answered requests took to show what the objective measures."""
    traffic = subject.traffic
    took_ms = traffic.column("ttft_ms" if objective.metric == "ttft" else "latency_ms")[traffic.ok]
    return float(np.nan_to_num(select(took_ms, 90))) / 1000


def count_round(
    number: int, history: History, subjects: dict[str, Subject], objectives: Sequence[Objective], reach: Reach
) -> Iterator[Counted]:
    for place, objective in enumerate(objectives):
        meter = _Meter.of(number, subjects[objective.workload], objective, reach.request_s[place])
        if history.manifest.mode == "steady":
            yield from (Counted(place, CONTROL, tally) for tally in _steady(meter, history))
            continue
        windows = history.settled_windows
        tallies = [_window(meter, history, window, reach.span(place, window)) for window in windows]
        spoilt = _spoilt_blocks(windows, tallies, meter.allowed)
        for window, tally in zip(windows, tallies, strict=True):
            void = BAD_CONTROLS if window.faults and window.block in spoilt else None
            yield Counted(place, window.condition, replace(tally, void=tally.void or void))


@dataclass(frozen=True)
class _Meter:
    """One workload's requests as times against one limit. A failure is over any."""

    round: int
    subject: Subject
    ms: Floats
    limit_ms: float
    allowed: float
    answered_s: Floats
    lasts_s: float
    lag_share: float
    """How much of a pause of ours shows in the metric."""

    @classmethod
    def of(cls, number: int, subject: Subject, objective: Objective, usual_s: float) -> "_Meter":
        traffic, info = subject.traffic, subject.traffic.info
        if objective.percentile is not None:
            ms, limit_ms = traffic.times(objective.metric), objective.limit
        else:
            deadline_s = info.deadline_s if objective.metric == "deadline_misses" else None
            ms, limit_ms = traffic.times("latency"), 1000 * deadline_s if deadline_s else _FOREVER_MS
        waited_ms = np.fmin(traffic.column("ttft_ms"), traffic.column("latency_ms"))
        tokens = select(traffic.column("output_tokens"), 50)
        lag_share = 1 / tokens if objective.metric == "tpot" and tokens > 1 else 1.0
        lasts_s = max(usual_s, min(limit_ms / 1000, info.timeout_s))
        answered_s = traffic.due_s + waited_ms / 1000
        return cls(number, subject, ms, limit_ms, allowed_share(objective), answered_s, lasts_s, lag_share)

    def tally(self, span: Span) -> Tally:
        """If pauses of ours could be why the window is over, no request that was near one counts."""
        traffic = self.subject.traffic
        if self.subject.sending.problem:
            return Tally(self.round, 0, 0, GENERATOR)
        slices = divide(span, max(1, math.ceil(span.length_s / _SLICE_S)))
        lived = [Span(each.start_s, each.end_s + self.lasts_s) for each in slices]
        lag_ms = np.repeat(
            self.subject.lag.worst_in(lived) * self.lag_share,
            [cut.stop - cut.start for cut in cuts(traffic.due_s, slices)],
        )
        first = cuts(traffic.due_s, slices[:1])[0].start
        cut = slice(first, first + len(lag_ms))
        sent = traffic.sent[cut]
        ms, lag_ms = self.ms[cut][sent], lag_ms[sent]
        bound_ms = min(self.limit_ms, 1000 * traffic.info.timeout_s)
        near_pause = lag_ms > _NEGLIGIBLE_LAG * bound_ms
        excused_ms = np.where(np.isinf(ms), 2 * bound_ms, ms) - AMPLIFIED * lag_ms
        late = ms > self.limit_ms
        excused = int((late & near_pause & (excused_ms <= bound_ms)).sum())
        doubtful = excused and not shows_more_than(self.allowed, int(late.sum()) - excused, len(ms))
        ordered = in_order(ms[~near_pause] if doubtful else ms)
        void = OWN_LAG if doubtful and near_pause.mean() > 0.75 else None
        return Tally(self.round, len(ordered), count_over(ordered, self.limit_ms), void, ms=ordered)

    def backlog_at(self, at_s: float) -> int:
        earlier = slice(0, int(np.searchsorted(self.subject.traffic.due_s, at_s)))
        return int(((self.ms[earlier] > self.limit_ms) & (self.answered_s[earlier] > at_s)).sum())


def _steady(meter: _Meter, history: History) -> Iterator[Tally]:
    for span in history.spans(CONTROL):
        for part in divide(span, STEADY_WINDOWS):
            yield replace(meter.tally(part), backing_up=meter.subject.holding.collapsing)


def _window(meter: _Meter, history: History, window: Window, span: Span) -> Tally:
    tally, name = meter.tally(span), meter.subject.name
    if history.problem(window):
        return replace(tally, void=UNCONFIRMED)
    if window.faults and not any(history.packets(condition, name) for condition in history.conditions):
        return replace(tally, void=UNTOUCHED)
    if meter.backlog_at(min(span.start_s, window.start_s)) > 1:
        return replace(tally, void=tally.void or BACKLOG)
    if meter.subject.stalls.wait_ms.get(window.index, 0) > meter.limit_ms:
        return replace(tally, backing_up=True)
    return tally


def _spoilt_blocks(windows: Sequence[Window], tallies: Sequence[Tally], allowed: float) -> set[int | None]:
    """Those in which the limit broke with no fault on. The choice never looks at a level's own window."""
    broken: dict[int | None, list[bool]] = {}
    for window, tally in zip(windows, tallies, strict=True):
        if not window.faults and tally.samples and not tally.void:
            broken.setdefault(window.block, []).append(shows_more_than(allowed, tally.over, tally.samples))
    return {block for block, controls in broken.items() if all(controls)}
