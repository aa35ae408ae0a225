"""Watches the `abort_if` limits while the load runs."""

from collections import deque
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailfault import units
from tailfault.records import Outcome
from tailfault.scenario.plan import Plan
from tailfault.scenario.slos import AbortLimit

_LEAST_REQUESTS = 5
_IN_TRANSIT_S = 0.5
"""How long a record may take to reach the controller."""


class Tripwire:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._limits = plan.scenario.outline.abort_if
        self._recent: deque[tuple[float, pa.Table]] = deque()
        reaches_s = [limit.over + max((limit.latency or {"": 0}).values()) for limit in self._limits]
        self._memory_s = max(reaches_s, default=0) + _IN_TRANSIT_S

    def add(self, now_s: float, requests: pa.Table) -> None:
        if self._limits:
            kept = requests.select(["workload", "due_s", "latency_ms", "outcome"])
            self._recent.append((now_s, kept.append_column("came_s", pa.array(np.full(len(kept), now_s)))))
            while self._recent[0][0] < now_s - self._memory_s:
                self._recent.popleft()

    def breach(self, now_s: float) -> str | None:
        if not self._recent:
            return None
        recent = pa.concat_tables(table for _, table in self._recent)
        for limit in self._limits:
            for name in [limit.workload] if limit.workload else self._plan.workloads:
                own = recent.filter(pc.field("workload") == name)
                for what in self._breaches(limit, name, own, now_s):
                    return f"{what} in {limit.over:g} s"
        return None

    def _breaches(self, limit: AbortLimit, name: str, records: pa.Table, now_s: float) -> Iterator[str]:
        ok = pc.field("outcome") == Outcome.OK.value
        ended = records.filter(pc.field("came_s") > now_s - limit.over)
        failed = len(ended) - len(ended.filter(ok))
        if limit.failed is not None and len(ended) >= _LEAST_REQUESTS and failed > limit.failed * len(ended):
            yield f"{failed:,} of {len(ended):,} requests of {name} failed"
        traffic = self._plan.traffic[name]
        for percentile, limit_s in (limit.latency or {}).items():
            if traffic.closed_loop:  # with no schedule, a request is known only once it has ended
                due, judged = len(ended), ended
            else:  # one that is still waiting counts as slow, so a hang is noticed before its timeout
                end_s = now_s - limit_s - _IN_TRANSIT_S
                due = int(np.diff(np.searchsorted(traffic.due_s, [end_s - limit.over, end_s]))[0])
                then = (pc.field("due_s") >= end_s - limit.over) & (pc.field("due_s") < end_s)
                judged = records.filter(then)
            slow = due - len(judged.filter(ok & (pc.field("latency_ms") <= limit_s * 1e3)))
            if due >= _LEAST_REQUESTS and slow > (1 - float(percentile[1:]) / 100) * due:
                yield f"{slow:,} of {due:,} requests of {name} took over {units.DURATION.format(limit_s)}"
