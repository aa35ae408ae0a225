"""Turns what a check observed on a path into its figures, and those into verdicts on the `path` budgets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tailfault.features.check import budgets
from tailfault.features.check.budgets import BudgetVerdict
from tailfault.features.check.path import ProbedPath
from tailfault.features.check.probing import Observed
from tailfault.features.check.results import (
    Judgement,
    MeasuredOutage,
    PathMtu,
    PathResult,
    Route,
    RouteResult,
    Timing,
)
from tailfault.features.check.schedule import Part
from tailfault.features.check.trains import Train, outage_of, timing_of
from tailfault.scenario.slos import Budgets, PathLimits
from tailfault.wording import duration, percent

_NO_TRAIN = Train(np.empty(0), np.empty(0))


@dataclass(frozen=True)
class PathJudge:
    path: ProbedPath
    limits: PathLimits
    routes: Sequence[Route]
    observed: Observed
    skipped: Mapping[str, str]
    """Why a route, or a part on either route, was left out."""

    def result(self) -> PathResult:
        loads: tuple[Literal["idle", "loaded"], ...] = (
            ("idle",) if "load" in self.limits.skip else ("idle", "loaded")
        )
        routes = [
            RouteResult(
                route=route,
                mtus=self._mtus(route),
                timings=tuple(self._timing(route, load) for load in loads),
            )
            for route in self.routes
        ]
        ends = self.path.ends
        return PathResult(
            name=ends.name,
            source=ends.source_name,
            target=ends.target,
            address=self.path.address,
            probes=self.path.protocol,
            routes=tuple(routes),
            outage=self._outage() if "protect" in self.routes else None,
        )

    def judgements(self, result: PathResult) -> Iterator[Judgement]:
        verdicts = [each for route in result.routes for each in self._verdicts(route)]
        if result.outage and self.limits.outage:
            limit_ms = self.limits.outage * 1e3
            verdicts.append(
                ("outage of a switch", duration(limit_ms), budgets.judge_outage(result.outage, limit_ms))
            )
        for subject, budget, verdict in verdicts:
            yield Judgement(path=result.name, subject=subject, budget=budget, **verdict._asdict())

    def _verdicts(self, result: RouteResult) -> Iterator[tuple[str, str, BudgetVerdict]]:
        route = result.route
        limits: Budgets = self.limits.on_protect() if route == "protect" else self.limits
        for found in result.mtus:
            if limits.mtu:
                yield (
                    f"{route}, {found.direction}: MTU",
                    f"at least {limits.mtu}",
                    budgets.judge_mtu(found, limits.mtu),
                )
            # Nobody wrote this budget, so it does not hold up a check that left the protect path alone.
            if not limits.allow_black_hole and route not in self.skipped:
                yield f"{route}, {found.direction}: black hole", "none", budgets.judge_black_hole(found)
        for timing in result.timings:
            train, where = self._train(route, timing.load), f"{route}, {timing.load}"
            for metric, values in (("latency", train.delays_ms()), ("jitter", train.jitters_ms())):
                for name, limit_s in (getattr(limits, metric) or {}).items():
                    verdict = budgets.judge_time(timing, values, float(name[1:]), limit_s * 1e3)
                    yield f"{where}: {name} {metric}", duration(limit_s * 1e3), verdict
            if limits.loss is not None:
                yield (
                    f"{where}: loss",
                    percent(limits.loss),
                    budgets.judge_loss(timing, limits.loss, result.timings[0]),
                )

    def _why_unmeasured(self, route: Route, part: Part) -> str | None:
        voided = self.observed.voided.get((self.path.ends.name, route, part))
        return self.path.problem or self.skipped.get(route) or self.skipped.get(part) or voided

    def _train(self, route: Route, part: Part) -> Train:
        return (
            _NO_TRAIN
            if self._why_unmeasured(route, part)
            else self.observed.trains[self.path.ends.name, route, part]
        )

    def _mtus(self, route: Route) -> tuple[PathMtu, ...]:
        if reason := self._why_unmeasured(route, "mtu"):
            return tuple(PathMtu(direction=each, problem=reason) for each in self.path.directions)
        return tuple(each.result for each in self.observed.mtus[self.path.ends.name, route, "mtu"])

    def _timing(self, route: Route, load: Literal["idle", "loaded"]) -> Timing:
        if reason := self._why_unmeasured(route, load):
            return Timing(load=load, problem=reason)
        key = (self.path.ends.name, route, load)
        return timing_of(
            load, self._train(route, load), self.observed.own_lag_ms[key], self.observed.doubts.get(key)
        )

    def _outage(self) -> MeasuredOutage:
        reason = self._why_unmeasured("protect", "outage")
        return MeasuredOutage(problem=reason) if reason else outage_of(self._train("protect", "outage"))
