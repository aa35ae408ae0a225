"""Watches the `abort_if` limits while the load runs."""

from collections.abc import Iterator, Mapping
from math import inf

import numpy as np

from tailfault import units
from tailfault.experiments.recent import Ended, Recent
from tailfault.scenario.plan import Plan
from tailfault.scenario.slos import AbortLimit

_LEAST_REQUESTS = 5
_IN_TRANSIT_S = 0.5
"""How long a record may take to reach the controller."""
_LOOKS = 20
"""How many times the limits are looked at in the shortest span that one of them speaks of."""


class Tripwire:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._limits = plan.scenario.outline.abort_if
        reaches_s = [limit.over + max((limit.latency or {}).values(), default=0) for limit in self._limits]
        self._recent = Recent(max(reaches_s, default=0) + _IN_TRANSIT_S)
        self._every_s = min((limit.over for limit in self._limits), default=0) / _LOOKS
        self._looked_s = -inf

    def add(self, now_s: float, ended: Mapping[str, Ended]) -> None:
        if self._limits:
            self._recent.add(now_s, ended)

    def breach(self, now_s: float) -> str | None:
        if now_s - self._looked_s < min(self._every_s, _IN_TRANSIT_S):
            return None
        self._looked_s = now_s
        for limit in self._limits:
            for name in [limit.workload] if limit.workload else self._plan.workloads:
                for what in self._breaches(limit, name, self._recent.of(name), now_s):
                    return f"{what} in {limit.over:g} s"
        return None

    def _breaches(self, limit: AbortLimit, name: str, records: Ended, now_s: float) -> Iterator[str]:
        just_ended = (records.came_s > now_s - limit.over) & ~records.unsent
        ended, failed = np.count_nonzero(just_ended), np.count_nonzero(just_ended & ~records.ok)
        if limit.failed is not None and ended >= _LEAST_REQUESTS and failed > limit.failed * ended:
            yield f"{failed:,} of {ended:,} requests of {name} failed"
        traffic = self._plan.traffic[name]
        for percentile, limit_s in (limit.latency or {}).items():
            if traffic.closed_loop:  # with no schedule, a request is known only once it has ended
                due, judged = ended, just_ended
            else:  # one that is still waiting counts as slow, so a hang is noticed before its timeout
                end_s = now_s - limit_s - _IN_TRANSIT_S
                first, stop = np.searchsorted(traffic.due_s, [end_s - limit.over, end_s])
                judged = (records.due_s >= end_s - limit.over) & (records.due_s < end_s)
                due = stop - first - np.count_nonzero(judged & records.unsent)
            slow = due - np.count_nonzero(judged & records.ok & (records.latency_ms <= limit_s * 1e3))
            if due >= _LEAST_REQUESTS and slow > (1 - float(percentile[1:]) / 100) * due:
                yield f"{slow:,} of {due:,} requests of {name} took over {units.DURATION.format(limit_s)}"
