"""How long a fault's harm outlasted it, and how many requests it cost their limit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tailfault.analysis.measure.conditions import History
from tailfault.analysis.measure.ledger import Ledger
from tailfault.analysis.measure.throughput import within_limits
from tailfault.analysis.stats.arrays import Flags, Span, counts, divide
from tailfault.analysis.stats.percentiles import Signal, finite
from tailfault.analysis.stats.power import CLEAR_BELOW

_MOST_STEPS, _REQUESTS_A_STEP = 20, 5


def recovery_s(
    signal: Signal, percentile: float, control: Sequence[Span], afterwards: Sequence[Span]
) -> float | None:
    """The median, over the spans from a fault's end to its washout's, of the wait for a usual stretch."""
    usual = signal.scores(control, [percentile]).log[:, 0]
    if np.isnan(usual).all():
        return None
    ceiling = float(np.nanmedian(usual)) + math.log1p(CLEAR_BELOW)
    waits_s = []
    for span, requests in zip(afterwards, counts(signal.at_s, afterwards).tolist(), strict=True):
        if requests:
            steps = divide(span, min(_MOST_STEPS, max(1, requests // _REQUESTS_A_STEP)))
            healed = np.flatnonzero(signal.scores(steps, [percentile]).log[:, 0] <= ceiling)
            waits_s.append(steps[healed[0]].start_s - span.start_s if len(healed) else math.inf)
    return finite(float(np.median(waits_s))) if waits_s else None


@dataclass(frozen=True)
class Misses:
    """The requests that failed, or were over the deadline or a time's highest limit."""

    ledger: Ledger
    missed: Flags
    limits_ms: Mapping[str, float]
    total: int
    """After the warm-up."""

    @classmethod
    def of(cls, ledger: Ledger, history: History) -> "Misses | None":
        """None for a workload with no limit."""
        traffic = ledger.traffic
        own = [each for each in history.manifest.objectives if each.workload == traffic.name]
        if traffic.info.deadline_s is None and all(each.metric == "jitter" for each in own):
            return None
        timed = sorted((each.limit, str(each.metric)) for each in own if each.metric in traffic.metrics)
        limits_ms = {metric: limit for limit, metric in timed if metric != "jitter"}
        if traffic.info.deadline_s is not None:
            limits_ms["latency"] = min(limits_ms.get("latency", math.inf), 1000 * traffic.info.deadline_s)
        missed = traffic.sent & ~within_limits(traffic, own)
        ended_s = traffic.due_s[missed] + np.nan_to_num(traffic.column("latency_ms")[missed]) / 1000
        return cls(ledger, missed, limits_ms, int(np.count_nonzero(ended_s >= history.manifest.warmup_s)))

    def under(self, condition: str) -> int:
        """Those whose failure, or whose time that was over a limit, the ledger charges to it."""
        failures = self.ledger.failures
        rows = [failures.rows_in(failures.charges.of(condition))]
        for metric, limit_ms in self.limits_ms.items():
            each = self.ledger.observe(metric)
            rows.append(each.rows[each.chosen(condition) & np.isfinite(each.ms) & (each.ms > limit_ms)])
        return int(np.count_nonzero(self.missed[np.unique(np.concatenate(rows))]))
