"""A round as an ordinary scenario: its levels are faults in one switchback, with windows sized to them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tailfault import units
from tailfault.analysis.budget.levels import LEAST_WINDOWS
from tailfault.analysis.budget.tallies import STEADY_WINDOWS, Reach
from tailfault.analysis.budget.wording import amount
from tailfault.analysis.power import CONTROLS, allowed_share, share_floor
from tailfault.experiments.budget.question import Question
from tailfault.records import CONTROL
from tailfault.scenario.scenario import Scenario

_WARMUP_S = 1.0
_WINDOWS_S = (1.0, 6.0)
_LOAD_WINDOW_S = 2.0
_WASHOUT_S = 0.5
_OUTAGE_WINDOW_S = 2.0
_ROUNDS_IN_THE_TIME = 5
_STEADY_RUNS_IN_THE_TIME = 15
_SPARE_SAMPLES = 1.2
_MOST_STRETCH = 8


@dataclass(frozen=True)
class Pace:
    """What the rounds so far have taught about how long things take."""

    request_s: tuple[float, ...]
    """For each objective."""
    per_second: Mapping[str, float]
    stretch: int = 1
    """How many times its usual length a washout is, after backlogs that outlasted it."""

    @classmethod
    def planned(cls, question: Question) -> "Pace":
        scenario = question.scenario
        rates = {name: each.rates(scenario.outline.load) for name, each in scenario.workloads.items()}
        per_second = {name: rate.offered_rps for name, rate in rates.items()}
        return cls((0.0,) * len(question.objectives), per_second)

    def stretched(self) -> "Pace":
        return replace(self, stretch=min(2 * self.stretch, _MOST_STRETCH))


@dataclass(frozen=True)
class Layout:
    scenario: Scenario
    rungs: Mapping[str, int]
    """By the name of the condition that plays each."""
    reach: Reach
    duration_s: float


def lay_out(question: Question, rungs: Sequence[int], pace: Pace) -> Layout:
    """With no rung, the pilot. The load takes one rung at a time."""
    if question.dial.fault is None or not rungs:
        return _steady(question, rungs, pace)
    dial, given = question.dial, question.scenario.outline.schedule
    levels = {_name(question, rung): question.ladder.levels[rung] for rung in sorted(rungs)}
    added_s, request_s = max(map(dial.added_s, levels.values())), max(pace.request_s)
    reach = Reach(pace.request_s, added_s, strikes_at_start=dial.name == "outage")
    slots = LEAST_WINDOWS * (CONTROLS + len(rungs))
    washout_s = max(_WASHOUT_S if given.washout is None else given.washout, 1.5 * request_s + 2 * added_s)
    if dial.name == "outage":
        window_s = outage_window_s(question)
        washout_s += request_s
    else:
        affordable_s = question.time_s / _ROUNDS_IN_THE_TIME / slots - washout_s
        wanted_s = min(_sampling_s(question, pace.per_second) / LEAST_WINDOWS, affordable_s, _WINDOWS_S[1])
        window_s = max(given.window or max(wanted_s, _WINDOWS_S[0]), 3 * request_s, added_s)
        window_s += reach.settling_s + added_s
    window_s, washout_s, warmup_s = _up(window_s), _up(washout_s * pace.stretch), _warmup_s(question, pace)
    schedule = {"blocks": LEAST_WINDOWS, **_written(window=window_s, washout=washout_s, warmup=warmup_s)}
    faults = {name: dial.fault_at(level) for name, level in levels.items()}
    return Layout(
        _varied(question, faults=faults, schedule=schedule),
        dict(zip(levels, sorted(rungs), strict=True)),
        reach,
        warmup_s + slots * (window_s + washout_s),
    )


def outage_window_s(question: Question) -> float:
    """The same in every round: the share of requests that an outage strikes depends on it.

    TCP's back-off can keep a request waiting for twice the outage.
    """
    fault = question.dial.fault_at(question.setting.harshest)
    needs_s = (
        _varied(question, faults={"harshest": fault}, schedule={}).faults["harshest"].shortest_window_s()
    )
    return _up(max(question.scenario.outline.schedule.window or _OUTAGE_WINDOW_S, 2 * needs_s))


def _steady(question: Question, rungs: Sequence[int], pace: Pace) -> Layout:
    outline = question.scenario.outline
    load = question.ladder.levels[rungs[0]] if rungs else outline.load
    rates = {name: rate * load / outline.load for name, rate in pace.per_second.items()}
    wanted_s = min(_sampling_s(question, rates), question.time_s / _STEADY_RUNS_IN_THE_TIME) / STEADY_WINDOWS
    window_s = outline.schedule.window or max(wanted_s, _LOAD_WINDOW_S if rungs else _WINDOWS_S[0])
    warmup_s = _warmup_s(question, pace)
    duration_s = _up(warmup_s + STEADY_WINDOWS * max(window_s, max(pace.request_s)))
    schedule = _written(duration=duration_s, warmup=warmup_s)
    scenario = _varied(question, faults={}, schedule=schedule, load=units.MULTIPLE.format(load))
    return Layout(scenario, {CONTROL: rungs[0]} if rungs else {}, Reach(pace.request_s), duration_s)


def _sampling_s(question: Question, per_second: Mapping[str, float]) -> float:
    """How long one level must be on for every limit to have the samples that it needs to hold."""
    needs = [(share_floor(allowed_share(each)), per_second[each.workload]) for each in question.objectives]
    return _SPARE_SAMPLES * max((samples / rate for samples, rate in needs if rate), default=0.0)


def _warmup_s(question: Question, pace: Pace) -> float:
    given = question.scenario.outline.schedule.warmup
    return _up(max(_WARMUP_S if given is None else given, 2 * max(pace.request_s)))


def _varied(question: Question, **sections: Any) -> Scenario:
    slos = [slo.model_dump(mode="json", exclude_none=True) for slo in question.slos]
    return question.scenario.varied(pairs=[], mitigations={}, slos=slos, **sections)


def _name(question: Question, rung: int) -> str:
    return f"{question.dial.name} {amount(question.setting.unit, question.ladder.levels[rung], 9)}"


def _written(**seconds: float) -> dict[str, str]:
    return {key: units.DURATION.format(value) for key, value in seconds.items()}


def _up(seconds: float) -> float:
    return math.ceil(seconds * 20 - 1e-9) / 20
