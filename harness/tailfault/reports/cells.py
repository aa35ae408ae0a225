"""The table cells that several sections share: a percentile, and an SLO's limit and value."""

from collections.abc import Mapping

from tailfault import wording
from tailfault.analysis.model.measurements import Distribution, Percentile
from tailfault.store.model import Objective


def percentile(figure: Percentile, samples: int, outcomes: Mapping[str, int]) -> str:
    if figure.censored:
        return wording.censored(outcomes)
    if figure.ms is None:
        return wording.TOO_FEW if samples else wording.NO_DATA
    return (wording.ROUGH if figure.rough else "") + wording.duration(figure.ms)


def stage_percentile(time: Distribution, name: str) -> str:
    figure = time.percentiles[name]
    return wording.FAILED if figure.censored else percentile(figure, time.count, {})


def measured(objective: Objective) -> str:
    return wording.measure(objective.metric, objective.percentile)


def limit(objective: Objective) -> str:
    return (wording.percent if objective.percentile is None else wording.duration)(objective.limit, 9)


def judged(value: float, objective: Objective) -> str:
    """With as many digits as it takes to tell the value from its limit."""
    write = wording.percent if objective.percentile is None else wording.duration
    for digits in range(3, 9):
        if value == objective.limit or write(value, digits) != write(objective.limit, digits):
            break
    return write(value, digits)
