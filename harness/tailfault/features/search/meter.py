"""One limit read off the ledger: in some spans, how many observations there were and how many were over."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailfault.analysis.measure.ledger import Observations
from tailfault.analysis.measure.own_lag import AMPLIFIED
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.stats.arrays import Floats, Span, counts, within
from tailfault.analysis.stats.binomial import shows_more_than
from tailfault.analysis.stats.percentiles import count_failed, count_over, in_order
from tailfault.analysis.stats.power import allowed_share
from tailfault.features.search.levels import WindowTally
from tailfault.store.model import Objective

GENERATOR = "the load generator fell behind"
OWN_LAG = "our own lag could explain its late requests"

_SLICE_S = 0.1
_NEGLIGIBLE_LAG = 0.03
"""Of the limit."""
_FOREVER_MS = 1e12


def limit_ms(objective: Objective, deadline_s: float | None) -> float:
    """A share of failures or of missed deadlines is a limit on time too, since a failure is over any."""
    if objective.percentile is not None:
        return objective.limit
    return 1000 * deadline_s if objective.metric == "deadline_misses" and deadline_s else _FOREVER_MS


@dataclass(frozen=True)
class LimitMeter:
    round: int
    workload: MeasuredWorkload
    objective: Objective
    observed: Observations
    limit_ms: float

    @classmethod
    def of(cls, number: int, workload: MeasuredWorkload, objective: Objective) -> "LimitMeter":
        ledger = workload.ledger
        metric = objective.metric if objective.percentile is not None else "latency"
        observed = ledger.wait if objective.metric == "failed" else ledger.observe(metric)
        return cls(
            number, workload, objective, observed, limit_ms(objective, workload.traffic.info.deadline_s)
        )

    @property
    def allowed(self) -> float:
        return allowed_share(self.objective)

    def tally(
        self, spans: Sequence[Span], of_failures: Sequence[Span], whole_streams: bool = False
    ) -> WindowTally:
        """`of_failures` is where streams' failures count. `whole_streams` is for a level that stays on."""
        ledger = self.workload.ledger
        if self.workload.sending.problem:
            return WindowTally(self.round, 0, 0, GENERATOR)
        streams = ledger.traffic.info.streams
        if streams and self.objective.metric == "failed":
            ordered, void = np.zeros(ledger.failures.total(of_failures)[1]), None
        else:
            ordered, void = self._without_own_lag(spans)
        if whole_streams and self.objective.metric == "max_gap":
            ordered = self._of_whole_streams(ordered, spans)
        if streams:
            ordered = self._with_failures(ordered, of_failures)
        over, unsent = count_over(ordered, self.limit_ms), ledger.unsent(spans)
        if unsent and over <= self.allowed * len(ordered) < over + unsent:
            void = GENERATOR
        return WindowTally(self.round, len(ordered), over, void, ms=ordered)

    def _without_own_lag(self, spans: Sequence[Span]) -> tuple[Floats, str | None]:
        """If pauses of ours could be why the spans are over, no observation that was near one counts."""
        observed, bound_ms = self.observed, min(self.limit_ms, self.observed.timeout_ms)
        chosen = within(observed.at_s, spans)
        ms = observed.ms[chosen]
        slices, places = np.unique(np.floor(observed.at_s[chosen] / _SLICE_S), return_inverse=True)
        lived = [Span(at * _SLICE_S, (at + 1) * _SLICE_S + bound_ms / 1000) for at in slices.tolist()]
        lag_ms = self.workload.lag.worst_in(lived)[places] * observed.lag_share
        near_pause, late = lag_ms > _NEGLIGIBLE_LAG * bound_ms, ms > self.limit_ms
        excused_ms = np.where(np.isinf(ms), 2 * bound_ms, ms) - AMPLIFIED * lag_ms
        excused = int((late & near_pause & (excused_ms <= bound_ms)).sum())
        if not excused or shows_more_than(self.allowed, int(late.sum()) - excused, len(ms)):
            return in_order(ms), None
        return in_order(ms[~near_pause]), OWN_LAG if near_pause.mean() > 0.75 else None

    def _of_whole_streams(self, ordered: Floats, spans: Sequence[Span]) -> Floats:
        """A window sees a part of each stream, but under a level that stays on, any part can hold its stall.

        So, as with failures, the stalls of all streams count against those that began, and the older streams
        that had none are not counted again.
        """
        ledger, observed = self.workload.ledger, self.observed
        stalled = observed.rows[within(observed.at_s, spans) & (observed.ms > self.limit_ms)]
        older = np.count_nonzero(~np.isin(stalled, ledger.wait.rows[within(ledger.wait.at_s, spans)]))
        streams = int(counts(ledger.failures.began_s, spans).sum()) + older
        return ordered[max(0, len(ordered) - streams) :]

    def _with_failures(self, ordered: Floats, spans: Sequence[Span]) -> Floats:
        """A stream that was refused has no gaps, and one that was cut had its first token in time."""
        failed, among = self.workload.ledger.failures.total(spans)
        if not len(ordered):
            return np.full(failed, np.inf)
        unseen = max(0, math.ceil(failed * len(ordered) / max(among, 1)) - count_failed(ordered))
        return np.concatenate([ordered[unseen:], np.full(unseen, np.inf)])
