"""How far from its history one more night may lie by chance."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tailfault.analysis.gate.metrics import Metric
from tailfault.analysis.power import ALPHA, MATERIAL_EFFECT, MATERIAL_FAILED_SHARE


class Band(NamedTuple):
    """In scores."""

    mean: float
    margin: float

    @property
    def limit(self) -> float:
        return self.mean + self.margin


def band_of(metric: Metric, scores: Sequence[float], metrics: int) -> Band:
    """A prediction limit from two scores or more. All `metrics` together pass theirs by chance 1 in 20."""
    count = len(scores)
    mean = math.fsum(scores) / count
    deviation = math.sqrt(math.fsum((score - mean) ** 2 for score in scores) / (count - 1))
    by_chance = t_quantile(1 - ALPHA / metrics, count - 1) * deviation * math.sqrt(1 + 1 / count)
    if metric.endpoint == "failed":
        return Band(mean, max(by_chance, MATERIAL_FAILED_SHARE, MATERIAL_EFFECT * mean))
    return Band(mean, max(by_chance, math.log1p(MATERIAL_EFFECT)))


@cache
def t_quantile(share: float, freedom: int) -> float:
    """Student's t, for a share of a half or more."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _central_share(middle, freedom) < 2 * share - 1 else (low, middle)
    return math.sqrt(freedom) * math.tan(low)


def _central_share(angle: float, freedom: int) -> float:
    """P(|t| < sqrt(freedom) tan(angle)). With whole degrees of freedom it is a finite series."""
    odd = freedom % 2
    term, series = math.cos(angle) if odd else 1.0, 0.0
    for power in range(odd, freedom - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    series *= math.sin(angle)
    return (angle + series) * 2 / math.pi if odd else series
