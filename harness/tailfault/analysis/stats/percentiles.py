"""Exact nearest-rank percentiles over any stretch of a run. A failure is an infinite time; NaN is none."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tailfault.analysis.model.measurements import Distribution, Endpoint, Percentile
from tailfault.analysis.stats.arrays import Floats, Indices, Span, counts, cuts, within
from tailfault.analysis.stats.binomial import shows_more_than
from tailfault.analysis.stats.power import rough_below, sample_floor, share_of
from tailfault.wording import label

USUAL = (50.0, 90.0, 95.0, 99.0, 99.9)

_SHORTEST_MS = 1e-3


@lru_cache(maxsize=65536)
def rank(percentile: float, count: int) -> int:
    """ceil(p n), counted from 1."""
    return max(1, math.ceil(share_of(percentile) * count))


def in_order(values: Floats) -> Floats:
    ordered = np.sort(values)
    return ordered[: np.searchsorted(ordered, np.inf, side="right")]


def nearest_rank(ordered: Floats, percentile: float) -> float:
    """The raw value, whatever the floors say: infinite among failures, NaN of nothing."""
    return float(ordered[rank(percentile, len(ordered)) - 1]) if len(ordered) else math.nan


def select(values: Floats, percentile: float) -> float:
    """`nearest_rank` of values in any order, for far less than sorting them costs. It reorders them."""
    known = len(values) - np.count_nonzero(np.isnan(values))
    if not known:
        return math.nan
    place = rank(percentile, int(known)) - 1
    values.partition(place)
    return float(values[place])


def median_of_known(values: Floats) -> float:
    """The usual median, which averages the middle two. NaN if nothing is known."""
    known = values[~np.isnan(values)]
    return float(np.median(known)) if len(known) else math.nan


def mean_of_known(values: Floats, least_share: float = 0.5) -> float:
    """NaN unless at least that share of them is known."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) and len(known) >= least_share * len(values) else math.nan


def count_over(ordered: Floats, limit: float) -> int:
    return len(ordered) - int(np.searchsorted(ordered, limit, side="right"))


def count_failed(ordered: Floats) -> int:
    return len(ordered) - int(ordered.searchsorted(np.inf))


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def percentile_of(ordered: Floats, percentile: float) -> Percentile:
    """The value as it may be shown. Under its floor, only enough failures say anything about it."""
    count = len(ordered)
    if count < sample_floor(percentile):
        return Percentile(
            ms=None, censored=shows_more_than(1 - percentile / 100, count_failed(ordered), count)
        )
    value = nearest_rank(ordered, percentile)
    if math.isinf(value):
        return Percentile(ms=None, censored=True)
    return Percentile(ms=value, rough=count < rough_below(percentile))


def distribution(values: Floats, also: Iterable[float] = ()) -> Distribution:
    return distribution_of_ordered(in_order(values), also)


def distribution_of_ordered(ordered: Floats, also: Iterable[float] = ()) -> Distribution:
    answered = len(ordered) - count_failed(ordered)
    return Distribution(
        count=len(ordered),
        percentiles={label(each): percentile_of(ordered, each) for each in sorted({*USUAL, *also})},
        max_ms=float(ordered[answered - 1]) if answered else None,
    )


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
