"""Times in order of when they were observed, and their percentiles over any stretch of the run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailfault.analysis.arrays import Floats, Indices, Span, counts, cuts, within
from tailfault.analysis.percentiles import count_failed, in_order, nearest_rank, select
from tailfault.analysis.result import Endpoint

_SHORTEST_MS = 1e-3


@dataclass(frozen=True)
class Scores:
    """Each span's percentiles: a row a span, a column a percentile. NaN where a span is empty."""

    ms: Floats
    """Infinite where the percentile falls among failures."""
    log: Floats
    """ln(ms); where that is infinite, ln(timeout) plus the failed share, so that failures still rank."""
    samples: Indices


@dataclass(frozen=True)
class Signal:
    """Times in milliseconds, infinite for a failure, in order of `at_s`."""

    endpoint: Endpoint
    at_s: Floats
    ms: Floats
    timeout_ms: float

    def pooled(self, spans: Sequence[Span]) -> Floats:
        return in_order(self.ms[within(self.at_s, spans)])

    def pooled_percentile(self, spans: Sequence[Span], percentile: float) -> float:
        return select(self.ms[within(self.at_s, spans)], percentile)

    def scores(self, spans: Sequence[Span], percentiles: Sequence[float]) -> Scores:
        ms = np.empty((len(spans), len(percentiles)))
        failed_share = np.empty((len(spans), 1))
        for row, cut in enumerate(cuts(self.at_s, spans)):
            ordered = np.sort(self.ms[cut])
            ms[row] = [nearest_rank(ordered, percentile) for percentile in percentiles]
            failed_share[row] = count_failed(ordered) / max(len(ordered), 1)
        censored_score = np.log(self.timeout_ms) + failed_share
        log = np.where(np.isinf(ms), censored_score, np.log(np.maximum(ms, _SHORTEST_MS)))
        return Scores(ms, log, counts(self.at_s, spans))
