"""Whether the tail holds still with no fault on. One pooled p99 hides a leak, a warm-up or a bad minute."""

import math
from statistics import NormalDist

import numpy as np

from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.findings import Stability
from tailfault.analysis.stats.arrays import Floats
from tailfault.analysis.stats.percentiles import finite, nearest_rank, select
from tailfault.analysis.stats.power import CLEAR_BELOW, sample_floor
from tailfault.records import CONTROL
from tailfault.wording import change, duration, figure, measure

_PERCENTILE = 99.0
_FEWEST_STRETCHES = 6
_MOST_STRETCHES = 60
_TREND_ALPHA = 0.01
_ERRATIC_SPREAD = 3.0


def judge_stability(workload: MeasuredWorkload, schedule: PlayedSchedule) -> Stability:
    signal = workload.ledger.wait
    free = np.flatnonzero(signal.chosen(CONTROL))
    count = min(len(free) // sample_floor(_PERCENTILE), _MOST_STRETCHES)
    stretches = np.array_split(free, count) if count else []
    at_s = np.array([signal.at_s[rows[len(rows) // 2]] for rows in stretches])
    ms = np.array([select(signal.ms[rows], _PERCENTILE) for rows in stretches])
    name = measure(signal.endpoint, _PERCENTILE)
    unjudged = Stability(
        workload=workload.name,
        endpoint=signal.endpoint,
        percentile=_PERCENTILE,
        verdict="unknown",
        reason=(
            f"Telling whether {name} holds still takes {_FEWEST_STRETCHES * sample_floor(_PERCENTILE):,} "
            f"requests with no fault, and there were {len(free):,}."
        ),
        at_s=tuple(at_s.tolist()),
        ms=tuple(map(finite, ms)),
        spread=None,
        drift=None,
    )
    if count < _FEWEST_STRETCHES:
        return unjudged
    if workload.sending.problem:
        return unjudged.model_copy(update={"reason": workload.sending.problem})
    return unjudged.model_copy(update=_finding(name, at_s, ms))


def _finding(name: str, at_s: Floats, ms: Floats) -> dict[str, object]:
    if censored := int(np.isinf(ms).sum()):
        reason = f"With no fault, {name} fell among failures in {censored} of {len(ms)} stretches."
        return {"verdict": "unknown" if censored == len(ms) else "erratic", "reason": reason}
    low, high = (max(nearest_rank(np.sort(ms), percentile), 1e-3) for percentile in (10, 90))
    drift, is_trend = _trend(at_s, np.log(np.maximum(ms, 1e-3)))
    band = f"between {duration(float(ms.min()))} and {duration(float(ms.max()))} over {len(ms)} stretches"
    if is_trend and abs(math.log1p(drift)) >= math.log1p(CLEAR_BELOW):
        verdict = "rising" if drift > 0 else "falling"
        reason = f"With no fault, {name} drifted by {change(drift)} during the run, {band}."
    elif high / low >= _ERRATIC_SPREAD:
        verdict, reason = "erratic", f"With no fault, {name} swung {figure(high / low, 2)}-fold, {band}."
    else:
        verdict, reason = "steady", f"With no fault, {name} showed no trend, and stayed {band}."
    return {"verdict": verdict, "reason": reason, "spread": high / low, "drift": drift}


def _trend(at_s: Floats, log_ms: Floats) -> tuple[float, bool]:
    """The Theil-Sen change from the first stretch to the last, and whether Mann-Kendall bears it out."""
    count = len(at_s)
    earlier, later = np.triu_indices(count, 1)
    rises, runs_s = log_ms[later] - log_ms[earlier], at_s[later] - at_s[earlier]
    if not runs_s.any():
        return 0.0, False
    slope = float(np.median(rises[runs_s > 0] / runs_s[runs_s > 0]))
    score = abs(np.sign(rises).sum()) / math.sqrt(count * (count - 1) * (2 * count + 5) / 18)
    return math.expm1(slope * (at_s[-1] - at_s[0])), bool(score > NormalDist().inv_cdf(1 - _TREND_ALPHA / 2))
