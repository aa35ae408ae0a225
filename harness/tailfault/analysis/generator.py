"""Whether we sent the load that we meant to. If we did not, the results describe us and not the service."""

from dataclasses import dataclass

import numpy as np

from tailfault.analysis.arrays import Floats
from tailfault.analysis.conditions import History
from tailfault.analysis.percentiles import (
    distribution,
    distribution_of_ordered,
    in_order,
    nearest_rank,
    select,
)
from tailfault.analysis.results import Distribution
from tailfault.analysis.traffic import Traffic
from tailfault.analysis.wording import duration, figure, percent

UNSENT_SHARE = 0.001
UNRECORDED_SHARE = 0.01
ROUTINE_LAG_MS = 10.0
GROSS_LAG_MS = 1000.0


@dataclass(frozen=True)
class Sending:
    achieved_rps: float | None
    lag: Distribution
    lagging: bool
    """Even the requests that were sent went out late, so their times are not the service's."""
    problem: str | None
    """A sentence, if the generator did not keep up."""


def judge_sending(traffic: Traffic, history: History) -> Sending:
    """Lag that was not recorded, as by another tool, is unknown: it is in no figure, and faults nobody."""
    lag_ms = traffic.column("lag_ms")
    lag_ms[~traffic.sent] = np.nan
    in_time = traffic.sent & ~(traffic.due_s + lag_ms / 1000 >= history.horizon_s)
    achieved_rps = int(in_time.sum()) / history.horizon_s if history.horizon_s > 0 else None
    if traffic.info.closed_loop:
        # With no schedule there is nothing to be late for.
        return Sending(achieved_rps, distribution(np.empty(0)), lagging=False, problem=None)
    lags = in_order(lag_ms)
    lateness = _lateness(traffic, lags)
    symptom = _shortfall(traffic, history) or lateness
    problem = None
    if symptom:
        problem = (
            f"The load generator fell behind on {traffic.name}: {figure(traffic.info.offered_rps)} "
            f"requests/s offered, {figure(achieved_rps or 0)} achieved, and {symptom}."
        )
    return Sending(achieved_rps, distribution_of_ordered(lags), lateness is not None, problem)


def _shortfall(traffic: Traffic, history: History) -> str | None:
    recorded, planned = len(traffic.rows), traffic.info.planned
    unsent = recorded - int(traffic.sent.sum())
    if unsent > max(1, UNSENT_SHARE * recorded):
        return f"{unsent:,} requests ({percent(unsent / recorded)}) were never sent"
    has_plan = history.manifest.origin is None
    if has_plan and history.completed and planned - recorded > max(1, UNRECORDED_SHARE * planned):
        return f"{planned - recorded:,} of {planned:,} planned requests have no record"
    return None


def _lateness(traffic: Traffic, lags: Floats) -> str | None:
    """Lag is sustained when a tenth of the requests suffer it, or gross when a hundredth wait a second."""
    usual_lag, rare_lag = nearest_rank(lags, 90), nearest_rank(lags, 99)
    if usual_lag > ROUTINE_LAG_MS:
        served_ms = traffic.as_served().column("ttft_ms" if traffic.info.streams else "latency_ms")
        if not usual_lag <= select(served_ms, 50) / 4:
            return f"a tenth of the requests left at least {duration(usual_lag)} late"
    if rare_lag > GROSS_LAG_MS:
        return f"1% of the requests left at least {duration(rare_lag)} late"
    return None
