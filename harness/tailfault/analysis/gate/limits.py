"""How far from its history one more night may lie by chance.

One run over its limit asks for another. The limit is set low enough to let few regressions by, and what keeps
false alarms rare is the second test, on the mean of the runs that were over.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tailfault.analysis.gate.metrics import Metric
from tailfault.analysis.power import ALPHA, MATERIAL_EFFECT, MATERIAL_FAILED_SHARE


class Tolerance(NamedTuple):
    rerun: float
    """The chance that an unchanged run is over the limit."""
    false_alarm: float
    """The chance that the mean of unchanged runs confirms a regression."""
    floor: float
    """A smaller rise is never a regression."""

    def shared_by(self, metrics: int) -> "Tolerance":
        return Tolerance(self.rerun / metrics, self.false_alarm / metrics, self.floor)


OF_SPEEDS = {
    "tpot": Tolerance(rerun=0.10, false_alarm=0.0015, floor=0.07),
    "latency": Tolerance(rerun=0.10, false_alarm=0.0007, floor=0.07),
}
"""A slower build shows first in its workloads' speeds, so these few get more than all the others.

Whatever includes queueing strays upwards more often than its deviation says, and is confirmed more strictly.
"""
OF_THE_REST = Tolerance(rerun=ALPHA, false_alarm=0.0005, floor=MATERIAL_EFFECT)


class Band(NamedTuple):
    """Where a metric's scores have lain."""

    mean: float
    deviation: float
    runs: int
    least_margin: float

    def limit(self, chance: float, more: int = 1) -> float:
        """A prediction limit: the mean of so many `more` runs passes it with this chance."""
        spread = self.deviation * math.sqrt(1 / more + 1 / self.runs)
        return self.mean + max(t_quantile(1 - chance, self.runs - 1) * spread, self.least_margin)


def band_of(metric: Metric, scores: Sequence[float], floor: float) -> Band:
    """From two scores or more."""
    count = len(scores)
    mean = math.fsum(scores) / count
    deviation = math.sqrt(math.fsum((score - mean) ** 2 for score in scores) / (count - 1))
    least = max(MATERIAL_FAILED_SHARE, floor * mean) if metric.endpoint == "failed" else math.log1p(floor)
    return Band(mean, deviation, count, least)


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
