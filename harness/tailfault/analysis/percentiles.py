"""Exact nearest-rank percentiles. A failure is an infinite time, and NaN is no sample at all."""

import math
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from tailfault.analysis.arrays import Floats
from tailfault.analysis.binomial import shows_more_than
from tailfault.analysis.power import rough_below, sample_floor, share_of
from tailfault.analysis.result import Distribution, Percentile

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
