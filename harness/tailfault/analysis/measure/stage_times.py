"""A pipeline's attempts, gathered into one time for each stage of each request."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tailfault.analysis.measure.requests import Requests
from tailfault.analysis.model.measurements import StageResult
from tailfault.analysis.stats.arrays import Floats
from tailfault.analysis.stats.percentiles import Signal, distribution
from tailfault.records import Outcome
from tailfault.store.run import Run

_UNFINISHED = (Outcome.INTERRUPTED.value, Outcome.NOT_SENT.value)


@dataclass(frozen=True)
class StageTimes:
    name: str
    signal: Signal
    """Under each request's due time. One that was cancelled has no time, and is not in it."""
    started_due_s: Floats
    """The due time of each request that started the stage."""
    retry_due_s: Floats
    """The same, once for each retry."""

    @property
    def failed_due_s(self) -> Floats:
        return self.signal.at_s[np.isinf(self.signal.ms)]

    def result(self) -> StageResult:
        return StageResult(
            started=len(self.started_due_s),
            failed=len(self.failed_due_s),
            cancelled=len(self.started_due_s) - len(self.signal.ms),
            retries=len(self.retry_due_s),
            time=distribution(self.signal.ms),
        )


def stage_times(run: Run, traffic: Requests, horizon_s: float) -> tuple[StageTimes, ...]:
    if not traffic.info.stages:
        return ()
    own = run.stages[(run.stages.workload == traffic.name) & (run.stages.due_s < horizon_s)]
    timeout_ms = 1000 * traffic.info.timeout_s
    return tuple(_gathered(name, own[own.stage == name], timeout_ms) for name in traffic.info.stages)


def _gathered(name: str, rows: pd.DataFrame, timeout_ms: float) -> StageTimes:
    ok, unfinished = rows.outcome == Outcome.OK.value, rows.outcome.isin(_UNFINISHED)
    attempts = rows[["due_s", "copy", "attempt", "start_ms"]].assign(
        end_ms=rows.start_ms + rows.latency_ms, first=rows.attempt == 0, ok=ok, unfinished=unfinished
    )
    # Requests that were due at one instant are told apart by rank. Only those that failed can have retried.
    attempts = attempts.sort_values(["ok", "start_ms"], kind="stable")
    attempts["twin"] = attempts.groupby(["due_s", "copy", "attempt"], dropna=False).cumcount()
    requests = attempts.groupby(["due_s", "twin"]).agg(
        start_ms=("start_ms", "min"),
        end_ms=("end_ms", "max"),
        copies=("first", "sum"),
        ok=("ok", "sum"),
        unfinished=("unfinished", "sum"),
    )
    due_s = requests.index.get_level_values("due_s").to_numpy(float)
    gave_up = (requests.copies > requests.ok + requests.unfinished).to_numpy()
    ms = np.where(gave_up, np.inf, (requests.end_ms - requests.start_ms).to_numpy(float))
    known = (gave_up | (requests.unfinished == 0).to_numpy()) & ~np.isnan(ms)
    signal = Signal("latency", due_s[known], ms[known], timeout_ms)
    return StageTimes(name, signal, due_s, rows.due_s[rows.attempt > 0].to_numpy(float))
