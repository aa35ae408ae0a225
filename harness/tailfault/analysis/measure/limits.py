"""One limit of an SLO, read off the ledger: how many samples a condition has, and how many are over."""

from dataclasses import dataclass

import numpy as np

from tailfault.analysis.measure.charges import Charges
from tailfault.analysis.measure.ledger import Ledger
from tailfault.analysis.model.measurements import Percentile
from tailfault.analysis.stats.arrays import Span, counts, within
from tailfault.analysis.stats.percentiles import count_failed, count_over, percentile_of
from tailfault.analysis.stats.power import allowed_share
from tailfault.store.model import Objective


@dataclass(frozen=True)
class LimitReading:
    samples: int
    over: int
    """How many of the samples are over the limit."""
    failed: int
    requests: int
    """The condition's, among which `failed` are counted."""
    slow_share: float = 0
    """Of the samples: those that are over, and are no failure."""
    percentile: Percentile | None = None
    """For a limit on time."""
    only_timeouts: bool = False

    @property
    def value(self) -> float | None:
        """In the limit's unit."""
        if self.percentile:
            return self.percentile.ms
        return self.over / self.samples if self.samples else None

    @property
    def censored(self) -> bool:
        return self.percentile is not None and self.percentile.censored

    @property
    def slow_or_failed(self) -> int:
        """Of `requests`. A stream that was refused has no gaps, and one that was cut had its first token."""
        return self.failed + round(self.slow_share * self.requests)


class LimitGauge:
    def __init__(self, objective: Objective, ledger: Ledger, as_served: bool = False) -> None:
        """`as_served` takes our send lag out."""
        self.objective, self.ledger = objective, ledger
        self.allowed = allowed_share(objective)
        is_time, deadline_s = objective.percentile is not None, ledger.traffic.info.deadline_s
        self.observed = ledger.observe(objective.metric if is_time else "latency", as_served)
        self.charges = ledger.failures.charges if objective.metric == "failed" else self.observed.charges
        self.lacks_deadline = objective.metric == "deadline_misses" and deadline_s is None
        self._limit_ms = objective.limit if is_time else 1000 * (deadline_s or 0)

    def read(self, condition: str, surely: bool = False) -> LimitReading:
        """`surely` leaves out the time in which another fault may have had a part."""
        failures, percentile = self.ledger.failures, self.objective.percentile
        of_failures = _spans(failures.charges, condition, surely)
        failed, requests = failures.total(of_failures)
        if self.objective.metric == "failed":
            return LimitReading(requests, failed, failed, requests)
        if self.lacks_deadline:
            return LimitReading(0, 0, failed, requests)
        ordered = self.observed.pooled(_spans(self.charges, condition, surely))
        over = count_over(ordered, self._limit_ms)
        return LimitReading(
            samples=len(ordered),
            over=over,
            failed=failed,
            requests=requests,
            slow_share=(over - count_failed(ordered)) / max(len(ordered), 1),
            percentile=percentile_of(ordered, percentile) if percentile and len(ordered) else None,
            only_timeouts=bool(self.ledger.traffic.timed_out[failures.rows_in(of_failures)].all()),
        )

    def stalled_streams(self, condition: str, surely: bool) -> tuple[int, int]:
        """How many had a gap over the limit, and among how many, counted as failures are."""
        observed, spans = self.observed, _spans(self.charges, condition, surely)
        stalled = np.unique(observed.rows[within(observed.at_s, spans) & (observed.ms > self._limit_ms)])
        older = ~within(self.ledger.traffic.due_s[stalled], spans)
        return len(stalled), int(counts(self.ledger.failures.began_s, spans).sum() + older.sum())

    def crossing_answers(self, condition: str) -> tuple[int, int]:
        """Of the whole answers that met this fault alone, if only in part: those over the limit, and all."""
        ordered = self.observed.pooled(self.charges.met_alone(condition))
        return count_over(ordered, self._limit_ms), len(ordered)


def _spans(charges: Charges, condition: str, surely: bool) -> list[Span]:
    return charges.surely_of(condition) if surely else charges.of(condition)
