"""How a run is going, for people to watch. Nothing here is saved or judged."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from hdrh.histogram import HdrHistogram

from tailfault.records import CONTROL, Outcome
from tailfault.scenario.plan import Plan

RECENT_S = 2.0

_LONGEST_US = 3_600_000_000


class Pace(NamedTuple):
    """A workload's last two seconds. For a stream the p99 is of the time to the first token."""

    per_second: float
    p99_ms: float | None
    censored: bool
    failed_so_far: int


@dataclass(frozen=True)
class Progress:
    elapsed_s: float
    left_s: float
    block: int | None
    blocks: int | None
    phase: str
    """The condition that holds, "warm-up", "washout" or "last answers"."""
    paces: Mapping[str, Pace]


class Audience(Protocol):
    def confirm(self, question: str) -> None:
        """Raises BadInput unless the user agrees."""

    def say(self, sentence: str) -> None: ...

    def begin(self, plan: Plan) -> None: ...

    def show(self, progress: Progress) -> None: ...


class Meter:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._recent: deque[tuple[float, pa.Table]] = deque()
        self._failed: Counter[str] = Counter()
        self._histogram = HdrHistogram(1, _LONGEST_US, 2)

    def add(self, now_s: float, requests: pa.Table) -> None:
        if requests.num_rows:
            self._recent.append((now_s, requests))
            names, outcomes = (_column(requests, name) for name in ("workload", "outcome"))
            self._failed.update(names[outcomes != Outcome.OK.value].tolist())

    def progress(self, now_s: float) -> Progress:
        while self._recent and self._recent[0][0] < now_s - RECENT_S:
            self._recent.popleft()
        schedule = self._plan.schedule
        begun = [window for window in schedule.windows if window.start_s <= now_s]
        return Progress(
            elapsed_s=max(now_s, 0.0),
            left_s=max(schedule.grid.duration_s - now_s, 0.0),
            block=begun[-1].block if begun else None,
            blocks=schedule.settings.blocks,
            phase=self._phase(now_s),
            paces={name: self._pace(name, min(max(now_s, 0.1), RECENT_S)) for name in self._plan.workloads},
        )

    def _phase(self, now_s: float) -> str:
        schedule = self._plan.schedule
        current = [window for window in schedule.windows if window.start_s <= now_s < window.washout_end_s]
        if now_s >= schedule.grid.duration_s:
            return "last answers"
        if not current:
            return "warm-up" if now_s < schedule.grid.warmup_s else CONTROL
        return " + ".join(window.condition for window in current if now_s < window.end_s) or "washout"

    def _pace(self, name: str, span_s: float) -> Pace:
        if not self._recent:
            return Pace(0.0, None, False, self._failed[name])
        recent = pa.concat_tables(table for _, table in self._recent)
        mine = _column(recent, "workload") == name
        ok = _column(recent, "outcome")[mine] == Outcome.OK.value
        times_ms = _column(recent, "ttft_ms" if self._plan.workloads[name].streams else "latency_ms")[mine]
        times_us = np.where(ok, np.clip(times_ms * 1e3, 1, _LONGEST_US - 1), _LONGEST_US).astype(np.int64)
        self._histogram.reset()
        for time_us, count in zip(*np.unique(times_us, return_counts=True), strict=True):
            self._histogram.record_value(int(time_us), int(count))
        p99_us = self._histogram.get_value_at_percentile(99)
        censored = p99_us >= _LONGEST_US
        p99_ms = p99_us / 1e3 if len(ok) and not censored else None
        return Pace(len(ok) / span_s, p99_ms, censored, self._failed[name])


def _column(table: pa.Table, name: str) -> np.ndarray:
    return np.asarray(table[name].to_numpy(zero_copy_only=False))
