"""One workload's judged requests as plain arrays, with every failure already an infinite time."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from tailfault.analysis.arrays import Flags, Floats, Indices
from tailfault.records import Outcome
from tailfault.store.model import WorkloadInfo
from tailfault.store.run import Run

_UNARY_METRICS = ("latency", "jitter")
_STREAM_METRICS = ("ttft", "first_answer", "tpot", "max_gap")
_TIMED_FROM_DUE = ("latency_ms", "ttft_ms", "first_answer_ms")


@dataclass(frozen=True)
class Traffic:
    name: str
    info: WorkloadInfo
    records: pd.DataFrame
    """The whole run's requests, of which `rows` are these, in order of time."""
    rows: Indices
    less_send_lag: bool = False
    known_until_ms: Floats | None = None
    _times: dict[str, Floats] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, run: Run, name: str, horizon_s: float) -> "Traffic":
        judged = (run.requests.workload == name) & (run.requests.due_s < horizon_s)
        return cls(name, run.manifest.workloads[name], run.requests, np.flatnonzero(judged))

    def as_served(self) -> "Traffic":
        """With our own share taken out: only the requests that were sent, timed from their sending."""
        return Traffic(self.name, self.info, self.records, self.rows[self.sent], less_send_lag=True)

    def at_best(self, known_until_ms: Floats) -> "Traffic":
        """As if each request that was still in flight so long after its due time had then ended well."""
        return replace(self, known_until_ms=known_until_ms)

    @cached_property
    def forgiven(self) -> Flags:
        if self.known_until_ms is None:
            return np.zeros(len(self.rows), dtype=bool)
        return self.column("latency_ms") > self.known_until_ms

    def column(self, name: str) -> Floats:
        values: Floats = self.records[name].to_numpy()[self.rows].astype(float, copy=False)
        if self.less_send_lag and name in _TIMED_FROM_DUE:
            return values - np.nan_to_num(self.column("lag_ms"))
        return values

    def _ended_in(self, outcome: Outcome) -> Flags:
        flags: Flags = (self.records.outcome == outcome.value).to_numpy()[self.rows]
        return flags

    @cached_property
    def due_s(self) -> Floats:
        return self.column("due_s")

    @cached_property
    def ok(self) -> Flags:
        return self._ended_in(Outcome.OK) | self.forgiven

    @cached_property
    def timed_out(self) -> Flags:
        return self._ended_in(Outcome.TIMEOUT)

    @cached_property
    def sent(self) -> Flags:
        return ~self._ended_in(Outcome.NOT_SENT)

    @cached_property
    def missed_deadline(self) -> Flags | None:
        if self.info.deadline_s is None:
            return None
        return self.times("latency") > 1000 * self.info.deadline_s

    @property
    def metrics(self) -> tuple[str, ...]:
        return _UNARY_METRICS + _STREAM_METRICS if self.info.streams else _UNARY_METRICS

    def times(self, metric: str) -> Floats:
        """Milliseconds for each request; NaN where one that succeeded has none, as TPOT of one token."""
        if metric not in self._times:
            ms = self._jitter() if metric == "jitter" else self.column(f"{metric}_ms")
            if self.known_until_ms is not None:
                least_ms = np.fmin(ms, self.known_until_ms) if f"{metric}_ms" in _TIMED_FROM_DUE else 0
                ms = np.where(self.forgiven, least_ms, ms)
            self._times[metric] = np.where(self.ok, ms, np.inf)
        return self._times[metric]

    def _jitter(self) -> Floats:
        """A failure counts once: the request after it is compared with its source's last success."""
        answered = np.flatnonzero(self.ok & ~self.forgiven)
        sources = np.nan_to_num(self.column("source")[answered])
        by_source = np.argsort(pd.to_numeric(sources, downcast="integer"), kind="stable")
        answered, sources = answered[by_source], sources[by_source]
        steps = np.abs(np.diff(self.column("latency_ms")[answered]))
        jitter = np.full(len(self.rows), np.nan)
        jitter[answered[1:]] = np.where(sources[1:] == sources[:-1], steps, np.nan)
        return jitter
