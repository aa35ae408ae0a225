"""What the two tests of a switchback share: blocks go in, and p-values and intervals come out.

Neither assumes anything about latency, only that the schedule was shuffled. A table has a row for each block
in order of time, with the condition's score first and then its baselines'. A row with a NaN takes no part.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tailfault.analysis.stats.arrays import Floats

_PRECISION = 1e-4


class BlockScores(NamedTuple):
    """One endpoint's tables."""

    tested: Floats
    bounds: tuple[Floats, Floats] | None = None
    """Those from which the lower and the upper end of its interval are found, if it needs one."""


class EndpointTest(NamedTuple):
    p_value: float
    """One-sided, that the condition scores no higher."""
    interval: tuple[float, float] = (-math.inf, math.inf)
    """The shifts that the test does not reject, at 95%."""
    wealth: Floats | None = None
    """In the betting test: after each block, what has become of this endpoint's share of one unit."""


def together(endpoints: Sequence[EndpointTest]) -> float:
    """The p that the condition scores no higher on any of these, which are some of one test's endpoints."""
    purses = [each.wealth for each in endpoints if each.wealth is not None]
    if purses:
        return 1 / float(np.sum(purses, axis=0).max(initial=1))
    return min((each.p_value for each in endpoints), default=1.0)


def holm(p_values: Sequence[float]) -> list[float]:
    adjusted = [1.0] * len(p_values)
    so_far = 0.0
    for place, test in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        so_far = max(so_far, (len(p_values) - place) * p_values[test])
        adjusted[test] = min(1.0, so_far)
    return adjusted


def shift(table: Floats) -> float:
    """The median of the differences between the condition and each baseline of its block."""
    usable = table[~np.isnan(table).any(axis=1)]
    return float(np.median(usable[:, :1] - usable[:, 1:])) if len(usable) else math.nan


def lower_limit(table: Floats, rejected: Callable[[float], bool], margin: float = _PRECISION) -> float:
    """The least shift that is not rejected; minus infinity if not even one `margin` beyond all scores is."""
    inside = shift(table)
    if math.isnan(inside):
        return -math.inf
    outside = float(np.nanmin(table) - np.nanmax(table)) - margin
    if not rejected(outside):
        return -math.inf
    while inside - outside > _PRECISION:
        middle = (inside + outside) / 2
        if rejected(middle):
            outside = middle
        else:
            inside = middle
    return outside
