"""Tests every contrast of a switchback on every workload, and corrects the tests as families.

A fault is tested one way: whether it is worse than the controls. A mitigation or a later build is tested
both ways against the same faults without it. Faults are one family, and those comparisons another.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailfault.analysis.contrast.blocks import PERCENTILES, TAIL, WindowScores, gather
from tailfault.analysis.contrast.evidence import ContrastEvidence
from tailfault.analysis.measure.conditions import Contrast, PlayedSchedule
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.stats.arrays import Floats
from tailfault.analysis.stats.blocks import holm
from tailfault.analysis.stats.percentiles import select
from tailfault.analysis.stats.power import CLEAR_BELOW
from tailfault.analysis.stats.randomisation import rank_sum_z
from tailfault.records import CONTROL
from tailfault.wording import duration, typical

_CARRY_OVER_MARGIN = math.log1p(CLEAR_BELOW)


class Direction(NamedTuple):
    """That the condition is worse than its baseline, or that it is better."""

    evidence: ContrastEvidence
    p_value: float
    """Corrected for its whole family."""


class ContrastTest(NamedTuple):
    """One contrast on one workload."""

    worse: Direction
    better: Direction | None = None
    """None for a fault."""

    @property
    def evidence(self) -> ContrastEvidence:
        return self.worse.evidence


@dataclass(frozen=True)
class Switchback:
    faults: list[ContrastTest]
    comparisons: list[ContrastTest]
    carry_over: dict[str, str]
    """A sentence for each workload on which a fault outlasts its washout."""

    @classmethod
    def of(cls, workloads: Sequence[MeasuredWorkload], schedule: PlayedSchedule) -> "Switchback":
        """Empty for a timeline or a steady run."""
        if schedule.manifest.mode != "switchback":
            return cls([], [], {})
        scored = [WindowScores.of(workload, schedule) for workload in workloads]
        return cls(
            _family(scored, schedule.contrasts, schedule, two_sided=False),
            _family(scored, schedule.comparisons, schedule, two_sided=True),
            {each.workload.name: found for each in scored if (found := _carry_over(each, schedule))},
        )


def _family(
    scored: Sequence[WindowScores], contrasts: Sequence[Contrast], schedule: PlayedSchedule, two_sided: bool
) -> list[ContrastTest]:
    ways = (False, True) if two_sided else (False,)
    gathered = [
        [gather(scores, contrast, schedule, falling) for falling in ways]
        for scores in scored
        for contrast in contrasts
    ]
    corrected = iter(holm([evidence.joint_p for each in gathered for evidence in each]))
    return [ContrastTest(*(Direction(evidence, next(corrected)) for evidence in each)) for each in gathered]


def _carry_over(scores: WindowScores, schedule: PlayedSchedule) -> str | None:
    """A sentence on the first fault that slows the controls after it, and so could hide another."""
    conditions = np.array([window.condition for window in schedule.settled_windows], dtype=str)
    before = np.concatenate([[CONTROL], conditions])[:-1]
    conditions[[window.index not in schedule.judged for window in schedule.settled_windows]] = ""
    for signal, timed in zip(scores.observed, scores.timed, strict=True):
        ms, log = timed.ms[:, TAIL], timed.log[:, TAIL]
        controls = (conditions == CONTROL) & ~np.isnan(log)
        for contrast in (*schedule.contrasts, *schedule.comparisons):
            own = (conditions == contrast.condition) & ~np.isnan(log)
            after = controls & (before == contrast.condition)
            others = controls & ~after
            if not own.any() or not after.any() or others.sum() < 3:
                continue
            harmful = np.median(log[own]) > np.median(log[others]) + _CARRY_OVER_MARGIN
            # Harm may also begin only when a fault ends, as a storm of reconnections does.
            is_strict = schedule.manifest.until_decided or not harmful
            may_linger = harmful or not schedule.is_placebo(contrast.condition)
            if may_linger and _stand_out(log[after], log[others], is_strict):
                slow, usual = (duration(select(ms[each], 50)) for each in (after, others))
                name = typical(signal.endpoint, PERCENTILES[TAIL])
                return (
                    f"{contrast.condition} seems to outlast its washout: the controls that follow it have a "
                    f"{name} of {slow} on {scores.workload.name}, and the others {usual}. "
                    "Lengthen the washout."
                )
    return None


def _stand_out(after: Floats, others: Floats, is_strict: bool) -> bool:
    """By a rank-sum test; or, as one or two controls can hardly pass that, by a wide margin."""
    if np.median(after) <= np.median(others) + _CARRY_OVER_MARGIN or len(after) <= is_strict:
        return False
    is_sure = rank_sum_z(after, others) > (3 if is_strict else 2)
    return bool(is_sure or after.min() > np.quantile(others, 0.75) + math.log(4))
