"""Delay, jitter, loss and outage, from a train of evenly spaced probes."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from tailfault.analysis.stats.arrays import Floats
from tailfault.analysis.stats.percentiles import count_failed, percentile_of
from tailfault.features.check.results import MeasuredOutage, Timing


@dataclass(frozen=True)
class Train:
    sent_s: Floats
    trips_ms: Floats
    """Infinite for a probe that was lost."""

    def delays_ms(self) -> Floats:
        return np.sort(self.trips_ms)

    def jitters_ms(self) -> Floats:
        """Each answered probe's delay above the quickest, in order."""
        answered = np.sort(self.trips_ms[np.isfinite(self.trips_ms)])
        return answered - answered[0] if len(answered) else answered


def timing_of(
    load: Literal["idle", "loaded"], train: Train, own_lag_ms: float, problem: str | None
) -> Timing:
    delays = train.delays_ms()
    return Timing(
        load=load,
        sent=len(delays),
        lost=count_failed(delays),
        p50_ms=percentile_of(delays, 50).ms,
        p99_ms=percentile_of(delays, 99).ms,
        jitter_ms=percentile_of(train.jitters_ms(), 99).ms,
        loss=count_failed(delays) / len(delays) if len(delays) else None,
        own_lag_ms=own_lag_ms,
        problem=problem,
    )


def outage_of(train: Train) -> MeasuredOutage:
    """The longest time in which no round trip succeeded: it spans the lost probes, and no answered one."""
    sent_ms = train.sent_s * 1e3
    answered = np.flatnonzero(np.isfinite(train.trips_ms)).tolist()
    if not answered:
        return MeasuredOutage(problem="no probe was answered, even before the switch")
    runs = [(one + 1, other - 1) for one, other in pairwise([*answered, len(sent_ms)]) if other > one + 1]
    if not runs:
        return MeasuredOutage(problem="no probe was lost, so the switch was not seen")
    first, last = max(runs, key=lambda run: sent_ms[run[1]] - sent_ms[run[0]])
    at_least_ms = float(sent_ms[last] - sent_ms[first])
    if last == len(sent_ms) - 1:
        return MeasuredOutage(
            at_least_ms=at_least_ms, problem="the path had not come back when the probes ended"
        )
    return MeasuredOutage(at_least_ms=at_least_ms, at_most_ms=float(sent_ms[last + 1] - sent_ms[first - 1]))
