"""Finds a fault that outlasts its washout. It slows the controls after it, so it could hide another."""

import math

import numpy as np

from tailfault.analysis.contrast.blocks import PERCENTILES, TAIL, WindowScores
from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.stats.arrays import Floats
from tailfault.analysis.stats.percentiles import select
from tailfault.analysis.stats.power import CLEAR_BELOW
from tailfault.analysis.stats.randomisation import mid_ranks
from tailfault.records import CONTROL
from tailfault.wording import duration, typical

_MARGIN = math.log1p(CLEAR_BELOW)


def find_carry_over(workload: MeasuredWorkload, scores: WindowScores, schedule: PlayedSchedule) -> str | None:
    """A sentence on the first such fault, if there is one."""
    conditions = np.array([window.condition for window in schedule.settled_windows], dtype=str)
    before = np.concatenate([[CONTROL], conditions])[:-1]
    for signal, timed in zip(scores.observed, scores.timed, strict=True):
        ms, log = timed.ms[:, TAIL], timed.log[:, TAIL]
        controls = (conditions == CONTROL) & ~np.isnan(log)
        for contrast in (*schedule.contrasts, *schedule.comparisons):
            own = (conditions == contrast.condition) & ~np.isnan(log)
            after = controls & (before == contrast.condition)
            others = controls & ~after
            if not own.any() or not after.any() or others.sum() < 3:
                continue
            harmful = np.median(log[own]) > np.median(log[others]) + _MARGIN
            if harmful and _stand_out(log[after], log[others]):
                slow, usual = (duration(select(ms[each], 50)) for each in (after, others))
                return (
                    f"{contrast.condition} seems to outlast its washout: the controls that follow it have a "
                    f"{typical(signal.endpoint, PERCENTILES[TAIL])} of {slow} on {workload.name}, and "
                    f"the others {usual}. Lengthen the washout."
                )
    return None


def _stand_out(after: Floats, others: Floats) -> bool:
    """By a rank-sum test; or, as one or two controls can hardly pass that, by a wide margin."""
    if np.median(after) <= np.median(others) + _MARGIN:
        return False
    m, n = len(after), len(others)
    rank_sum = mid_ranks(np.concatenate([after, others]))[:m].sum()
    z = (rank_sum - m * (m + n + 1) / 2) / math.sqrt(m * n * (m + n + 1) / 12)
    return bool(z > 2 or after.min() > np.quantile(others, 0.75) + math.log(4))
