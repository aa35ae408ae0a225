"""Limits that are watched while the load runs: `abort_if`, and the breach that a throttle waits for."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from math import inf

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailfault import units
from tailfault.agent import changes
from tailfault.experiments.live.progress import EndedRequests, RecentRequests
from tailfault.mitigations.throttle import Throttle
from tailfault.records import Outcome
from tailfault.scenario.plan import Plan, PlannedStep
from tailfault.scenario.slos import AbortLimit, watched_limits
from tailfault.store.model import Objective

_LEAST_REQUESTS = 5
_IN_TRANSIT_S = 0.5
"""How long a record may take to reach the controller."""
_CHECKS_A_SPAN = 20
"""How many times the limits are looked at in the shortest span that one of them speaks of."""

_TRIGGER_SPAN_S = 1.0
_LEAST_MISSES = 2
"""A second's requests are too few for a p99, so one straggler would always be a breach."""

_OUR_OWN = (Outcome.NOT_SENT.value, Outcome.INTERRUPTED.value)


class AbortWatch:
    """Says when a limit of `abort_if` is passed."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._limits = plan.scenario.outline.abort_if
        reaches_s = [limit.over + max((limit.latency or {}).values(), default=0) for limit in self._limits]
        self._recent = RecentRequests(max(reaches_s, default=0) + _IN_TRANSIT_S)
        self._every_s = min((limit.over for limit in self._limits), default=0) / _CHECKS_A_SPAN
        self._checked_s = -inf
        self._since_s, self._until_s = -inf, plan.schedule.duration_s

    def set_end(self, now_s: float, end_s: float) -> None:
        """Only requests that the workers were given before they were due are held against the service."""
        if min(now_s, end_s) > self._until_s:
            self._since_s = now_s
        self._until_s = end_s

    def add(self, now_s: float, ended: Mapping[str, EndedRequests]) -> None:
        if self._limits:
            self._recent.add(now_s, ended)

    def breach(self, now_s: float) -> str | None:
        if now_s - self._checked_s < min(self._every_s, _IN_TRANSIT_S):
            return None
        self._checked_s = now_s
        for limit in self._limits:
            for name in [limit.workload] if limit.workload else self._plan.workloads:
                for what in self._breaches(limit, name, self._recent.of(name), now_s):
                    return f"{what} in {limit.over:g} s"
        return None

    def _breaches(self, limit: AbortLimit, name: str, records: EndedRequests, now_s: float) -> Iterator[str]:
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
                since_s, until_s = max(end_s - limit.over, self._since_s), min(end_s, self._until_s)
                first, stop = np.searchsorted(traffic.due_s, [since_s, until_s])
                judged = (records.due_s >= since_s) & (records.due_s < until_s)
                due = stop - first - np.count_nonzero(judged & records.unsent)
            slow = due - np.count_nonzero(judged & records.ok & (records.latency_ms <= limit_s * 1e3))
            if due >= _LEAST_REQUESTS and slow > (1 - float(percentile[1:]) / 100) * due:
                yield f"{slow:,} of {due:,} requests of {name} took over {units.DURATION.format(limit_s)}"


class Triggers:
    """Says when to turn a throttle on. Like a production controller, it sees only requests that ended."""

    def __init__(self, plan: Plan) -> None:
        scenario = plan.scenario
        self._throttles = {
            name: each
            for name, each in scenario.mitigations.items()
            if isinstance(each, Throttle) and each.when
        }
        self._limits = {
            name: watched_limits(each.when, scenario.workloads, scenario.outline.slos)
            for name, each in self._throttles.items()
            if each.when
        }
        timed = [each for limits in self._limits.values() for each in limits if each.percentile is not None]
        self._columns = ["workload", "due_s", "outcome", *{f"{each.metric}_ms" for each in timed}]
        self._steps: dict[int, list[PlannedStep]] = {}
        """Of the windows that are not over, in order of time."""
        self._recent: deque[tuple[float, pa.Table]] = deque()
        self._armed_from_s: dict[int, float] = {}
        self.expect(plan.steps)

    def expect(self, steps: Iterable[PlannedStep]) -> None:
        for planned in steps:
            if isinstance(planned.step.change, changes.Throttle) and planned.step.change.on_trigger:
                self._steps.setdefault(planned.window, []).append(planned)

    def add(self, now_s: float, requests: pa.Table) -> None:
        if self._throttles:
            self._recent.append((now_s, requests.select(self._columns)))
            while self._recent[0][0] < now_s - _TRIGGER_SPAN_S:
                self._recent.popleft()

    def due(self, now_s: float) -> list[PlannedStep]:
        """The steps to trigger now. Only requests due in their window, with the throttle off, count."""
        for window in list(takewhile(lambda each: self._steps[each][0].step.start_s <= now_s, self._steps)):
            steps = self._steps[window]
            step = steps[0].step
            since_s = self._armed_from_s.get(window, step.start_s)
            if now_s >= step.end_s:
                del self._steps[window]
                self._armed_from_s.pop(window, None)
            elif since_s <= now_s and self._recent:
                records = pa.concat_tables(table for _, table in self._recent).combine_chunks()
                ours = pc.is_in(records["outcome"], pa.array(_OUR_OWN)).to_numpy()
                records = records.filter((records["due_s"].to_numpy() >= since_s) & ~ours)
                if any(_is_broken(limit, records) for limit in self._limits[step.fault]):
                    self._armed_from_s[window] = now_s + (self._throttles[step.fault].hold or inf)
                    return steps
        return []


def _is_broken(limit: Objective, records: pa.Table) -> bool:
    own = records.filter(pc.equal(records["workload"], limit.workload))
    missed, allowed = pc.not_equal(own["outcome"], Outcome.OK.value).to_numpy(), limit.limit
    if limit.percentile is not None:
        missed = missed | (own[f"{limit.metric}_ms"].to_numpy() > limit.limit)
        allowed = 1 - limit.percentile / 100
    misses = int(missed.sum())
    return misses >= _LEAST_MISSES and misses > allowed * len(own)
