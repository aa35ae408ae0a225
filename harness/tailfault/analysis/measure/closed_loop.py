"""Users who wait for each answer send nothing while they are kept waiting, so a stall leaves few records.

Its percentiles can then look as good as ever. What gives it away is how little was sent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tailfault.analysis.measure.conditions import PlayedSchedule, span_of
from tailfault.analysis.measure.requests import JudgedRequests
from tailfault.analysis.stats.arrays import Floats, Span, counts, cuts, within
from tailfault.analysis.stats.binomial import shows_more_than
from tailfault.analysis.stats.percentiles import Scores, in_order, nearest_rank
from tailfault.analysis.stats.power import CLEAR_BELOW
from tailfault.records import CONTROL
from tailfault.store.model import Window
from tailfault.wording import counted, figure

_FEWER = 1 / (1 + CLEAR_BELOW)
"""Users who wait as much longer as a cleared fault may make them send this share of what they did."""
_LONG_WAIT = 0.1
"""Of a window's length."""


@dataclass(frozen=True)
class Stalls:
    """Empty for a workload that keeps to a schedule."""

    wait_ms: dict[int, float] = field(default_factory=dict)
    """The longest wait in each window that stalled, by its index."""
    held_back: dict[str, str] = field(default_factory=dict)
    """A clause for each fault under which the users stalled or sent less."""

    @classmethod
    def of(cls, traffic: JudgedRequests, schedule: PlayedSchedule) -> "Stalls":
        if not traffic.info.closed_loop:
            return cls()
        wait_ms = _stalled(traffic, schedule)
        clauses = {name: _held_back(name, wait_ms, traffic, schedule) for name in schedule.conditions[1:]}
        return cls(wait_ms, {name: clause for name, clause in clauses.items() if clause})

    def charged_to(self, scores: Scores, windows: Sequence[Window]) -> Scores:
        """With each stalled window scored by its longest wait, as if the unsent requests had shared it."""
        wait_ms = np.array([self.wait_ms.get(window.index, np.nan) for window in windows])[:, None]
        return Scores(np.fmax(scores.ms, wait_ms), np.fmax(scores.log, np.log(wait_ms)), scores.samples)


def _stalled(traffic: JudgedRequests, schedule: PlayedSchedule) -> dict[int, float]:
    """In a switchback it never asks which window had the fault, so the test stays exact."""
    windows = schedule.settled_windows
    spans = [span_of(window) for window in windows]
    rates, waits_s = [_rate(traffic, [span]) for span in spans], _waits_s(traffic, spans).tolist()
    # A block is held to its own best window. A timeline has none, and is held to its fault-free time.
    free = schedule.spans(CONTROL)
    free_ms = in_order(traffic.column("latency_ms")[within(traffic.due_s, free)])
    best_rate: dict[int | None, float] = {None: _rate(traffic, free)}
    best_wait_s: dict[int | None, float] = {None: nearest_rank(free_ms, 99) / 1000}
    for window, rate, wait_s in zip(windows, rates, waits_s, strict=True):
        if window.block is not None:
            best_rate[window.block] = max(rate, best_rate.get(window.block, rate))
            best_wait_s[window.block] = min(wait_s, best_wait_s.get(window.block, wait_s))
    return {
        window.index: 1000 * wait_s
        for window, span, rate, wait_s in zip(windows, spans, rates, waits_s, strict=True)
        if rate < _FEWER * best_rate[window.block]
        and wait_s > max(_LONG_WAIT * span.length_s, 2 * best_wait_s[window.block])
    }


def _waits_s(traffic: JudgedRequests, spans: Sequence[Span]) -> Floats:
    """The longest in each span: of a request sent in it, or the part in it of one that was sent before."""
    took_s = np.nan_to_num(traffic.column("latency_ms")) / 1000
    waiting_until_s = np.concatenate([[0], np.maximum.accumulate(traffic.due_s + took_s)])
    return np.array(
        [
            max(took_s[cut].max(initial=0), min(waiting_until_s[cut.start], span.end_s) - span.start_s)
            for span, cut in zip(spans, cuts(traffic.due_s, spans), strict=True)
        ]
    )


def _rate(traffic: JudgedRequests, spans: Sequence[Span]) -> float:
    seconds = sum(span.length_s for span in spans)
    return int(counts(traffic.due_s, spans).sum()) / seconds if seconds else 0


def _held_back(
    condition: str, wait_ms: dict[int, float], traffic: JudgedRequests, schedule: PlayedSchedule
) -> str | None:
    own, controls = schedule.spans(condition), schedule.spans(CONTROL)
    rate, usual = _rate(traffic, own), _rate(traffic, controls)
    sent = f"sent {figure(rate)} requests/s under {condition}, against {figure(usual)} with no fault"
    windows = schedule.windows_of(condition)
    if stalled := sum(window.index in wait_ms for window in windows):
        return f"its users stalled in {stalled} of {counted(len(windows), 'window')}, and {sent}"
    if _sent_less(traffic, own, controls):
        return f"its users {sent}"
    if starved := sum(_sent_less(traffic, [span], controls, share=0.5) for span in own):
        return f"its users sent under half as much as usual in {starved} of {counted(len(own), 'window')}"
    return None


def _sent_less(
    traffic: JudgedRequests, spans: Sequence[Span], controls: Sequence[Span], share: float = _FEWER
) -> bool:
    """Under `share` of the controls' rate, and by more than sparse requests do by chance."""
    if not spans or _rate(traffic, spans) >= share * _rate(traffic, controls):
        return False
    sent, usually_sent = (int(counts(traffic.due_s, each).sum()) for each in (spans, controls))
    seconds, usual_seconds = (sum(span.length_s for span in each) for each in (spans, controls))
    return shows_more_than(usual_seconds / (seconds + usual_seconds), usually_sent, sent + usually_sent)
