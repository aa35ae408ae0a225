"""Decides, while the load runs, when a throttle that waits for a breach is told to go on."""

from collections import deque
from math import inf

import pyarrow as pa
import pyarrow.compute as pc

from tailfault.agent import changes
from tailfault.mitigations.throttle import Throttle
from tailfault.records import Outcome
from tailfault.scenario.breaches import watched_limits
from tailfault.scenario.plan import Plan, PlannedStep
from tailfault.store.model import Objective

_OVER_S = 1.0
_LEAST_MISSES = 2
"""A second's requests are too few for a p99, so one straggler would always be a breach."""

_OUR_OWN = (Outcome.NOT_SENT.value, Outcome.INTERRUPTED.value)


class Triggers:
    """Like a production controller, it knows a request only once that has ended."""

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
        for planned in plan.steps:
            if isinstance(planned.step.change, changes.Throttle) and planned.step.change.on_trigger:
                self._steps.setdefault(planned.window, []).append(planned)
        self._recent: deque[tuple[float, pa.Table]] = deque()
        self._deaf_until_s: dict[int, float] = {}

    def add(self, now_s: float, requests: pa.Table) -> None:
        if self._steps:
            self._recent.append((now_s, requests.select(self._columns)))
            while self._recent[0][0] < now_s - _OVER_S:
                self._recent.popleft()

    def due(self, now_s: float) -> list[PlannedStep]:
        """The steps to trigger now. Only requests due in their window, with the throttle off, count."""
        for window, steps in self._steps.items():
            step = steps[0].step
            since_s = self._deaf_until_s.get(window, step.start_s)
            if since_s <= now_s < step.end_s and self._recent:
                records = pa.concat_tables(table for _, table in self._recent).combine_chunks()
                ours = pc.is_in(records["outcome"], pa.array(_OUR_OWN)).to_numpy()
                records = records.filter((records["due_s"].to_numpy() >= since_s) & ~ours)
                if any(_is_broken(limit, records) for limit in self._limits[step.fault]):
                    self._deaf_until_s[window] = now_s + (self._throttles[step.fault].hold or inf)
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
