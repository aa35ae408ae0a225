"""Exact nearest-rank percentiles. A failure is an infinite time, and NaN is no sample at all."""

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from tailfault.analysis.arrays import Floats
from tailfault.analysis.binomial import shows_more_than
from tailfault.analysis.power import rough_below, sample_floor, share_of
from tailfault.analysis.results import Distribution, Percentile

USUAL = (50.0, 90.0, 95.0, 99.0, 99.9)


def label(percentile: float) -> str:
    return f"p{percentile:.10g}"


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


def count_over(ordered: Floats, limit: float) -> int:
    return len(ordered) - int(np.searchsorted(ordered, limit, side="right"))


def count_failed(ordered: Floats) -> int:
    return len(ordered) - int(np.searchsorted(ordered, np.inf))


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
