"""A round as an ordinary scenario: its levels are faults in one switchback, with windows sized to them."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tailfault import units
from tailfault.analysis.stats.power import CONTROLS, allowed_share, share_floor
from tailfault.features.search.budget.question import Question
from tailfault.features.search.budget.results import amount
from tailfault.features.search.levels import LEAST_WINDOWS, WindowTally
from tailfault.features.search.meter import limit_ms
from tailfault.features.search.tallies import BACKLOG, CUT_SHORT, FEW_STREAMS, STEADY_WINDOWS, Levels
from tailfault.records import CONTROL
from tailfault.scenario.loading import varied
from tailfault.scenario.scenario import Scenario
from tailfault.store.model import Objective

_WARMUP_S = 1.0
_WINDOWS_S = (1.0, 6.0)
_LOAD_WINDOW_S = 2.0
_WASHOUT_S = 0.5
_OUTAGE_WINDOW_S = 2.0
_ROUNDS_IN_THE_TIME = 5
_STEADY_RUNS_IN_THE_TIME = 15
_SPARE_SAMPLES = 1.2
_MOST_STRETCH = 8
_COMMON_SHARE = 0.2
_LEAST_PATIENCE_S = 0.5
_WHOLE_ROOM = 1.5
"""The ledger asks for a quarter more than the p99 of whole answers, and the pilot gives their p90."""


@dataclass(frozen=True)
class Timings:
    """What the rounds so far have taught about how long things take."""

    per_second: Mapping[str, float]
    wait_s: float = 0
    answer_s: float = 0
    """The slowest workload's p90: of the wait for a first token or an answer, and of the whole."""
    stretch: int = 1
    """How many times its usual length a washout is, after harm that outlasted it."""
    patience: int = 1
    """The same for the time that a window's last requests are given, after faults that ended too soon."""
    refill_s: float = 0
    """The least washout, after faults that ended the streams in flight."""
    growths: Mapping[int, int] = field(default_factory=dict)
    """For each rung of the load, in how many rounds it was still growing. Each doubles the next."""

    @classmethod
    def planned(cls, question: Question) -> "Timings":
        scenario = question.scenario
        rates = {name: each.rates(scenario.outline.load) for name, each in scenario.workloads.items()}
        return cls({name: rate.offered_rps for name, rate in rates.items()})

    def after(self, tallies: Sequence[WindowTally], load_rung: int | None) -> "Timings":
        """With more time for whatever kept a round's windows from counting."""
        void = Counter(tally.void for tally in tallies)
        common = {reason for reason, count in void.items() if count > _COMMON_SHARE * len(tallies)}
        growths = Counter(self.growths)
        if load_rung is not None and any(tally.growing for tally in tallies):
            growths[load_rung] += 1
        return replace(
            self,
            stretch=min(self.stretch * (2 if BACKLOG in common else 1), _MOST_STRETCH),
            patience=min(self.patience * (2 if void[CUT_SHORT] > 1 else 1), _MOST_STRETCH),
            refill_s=self.answer_s if FEW_STREAMS in common else self.refill_s,
            growths=growths,
        )


@dataclass(frozen=True)
class RoundLayout:
    scenario: Scenario
    rungs: Mapping[str, int]
    """By the name of the condition that plays each."""
    levels: Levels | None
    duration_s: float


def lay_out(question: Question, rungs: Sequence[int], timings: Timings) -> RoundLayout:
    """With no rung, the pilot. The load takes one rung at a time."""
    if question.variable.fault is None or not rungs:
        return _steady(question, rungs, timings)
    variable, given = question.variable, question.scenario.outline.schedule
    named = {_name(question, rung): question.ladder.levels[rung] for rung in sorted(rungs)}
    added_s = max(map(variable.added_s, named.values()))
    wait_s = timings.patience * max(_LEAST_PATIENCE_S, 2 * (timings.wait_s + added_s))
    levels = Levels(variable.name != "outage", added_s, wait_s, _WHOLE_ROOM * timings.answer_s + wait_s)
    slots = LEAST_WINDOWS * (CONTROLS + len(rungs))
    washout_s = max(
        _WASHOUT_S if given.washout is None else given.washout, 1.5 * timings.wait_s + 2 * added_s
    )
    if levels.lasting:
        affordable_s = question.time_s / _ROUNDS_IN_THE_TIME / slots - washout_s
        longest_s = max(_WINDOWS_S[1], timings.answer_s)
        wanted_s = min(_sampling_s(question, timings.per_second) / LEAST_WINDOWS, affordable_s, longest_s)
        followed_s = max(_followed_s(question, levels))
        window_s = max(given.window or max(wanted_s, _WINDOWS_S[0]), followed_s, added_s)
        window_s += levels.settling_s + followed_s
    else:
        window_s = outage_window_s(question, timings)
        washout_s += levels.answer_s if _times_whole_streams(question) else timings.wait_s
    washout_s = max(washout_s * timings.stretch, timings.refill_s)
    window_s, washout_s, warmup_s = _up(window_s), _up(washout_s), _warmup_s(question, timings)
    schedule = {"blocks": LEAST_WINDOWS, **_written(window=window_s, washout=washout_s, warmup=warmup_s)}
    faults = {name: variable.fault_at(level) for name, level in named.items()}
    return RoundLayout(
        _varied(question, faults=faults, schedule=schedule),
        dict(zip(named, sorted(rungs), strict=True)),
        levels,
        warmup_s + slots * (window_s + washout_s),
    )


def _followed_s(question: Question, levels: Levels) -> Iterator[float]:
    """For each limit, the end of a window in which a request begins too late to count."""
    for objective in question.objectives:
        workload = question.scenario.workloads[objective.workload]
        limit = min(limit_ms(objective, workload.deadline), 1000 * workload.timeout)
        yield levels.answer_s if _is_whole(question, objective) else levels.followed_s(limit, whole=False)


def _is_whole(question: Question, objective: Objective) -> bool:
    streams = question.scenario.workloads[objective.workload].streams
    return streams and objective.metric in ("latency", "jitter", "deadline_misses")


def _times_whole_streams(question: Question) -> bool:
    return any(_is_whole(question, each) for each in question.objectives)


def outage_window_s(question: Question, timings: Timings) -> float:
    """The same in every round: the share of requests that an outage strikes depends on it.

    TCP's back-off can keep a request waiting for twice the outage.
    """
    fault = question.variable.fault_at(question.setting.harshest)
    needs_s = (
        _varied(question, faults={"harshest": fault}, schedule={}).faults["harshest"].shortest_window_s()
    )
    strikes_s = _WHOLE_ROOM * timings.answer_s if _times_whole_streams(question) else timings.wait_s
    return _up(max(question.scenario.outline.schedule.window or _OUTAGE_WINDOW_S, 2 * needs_s + strikes_s))


def _steady(question: Question, rungs: Sequence[int], timings: Timings) -> RoundLayout:
    outline = question.scenario.outline
    load = question.ladder.levels[rungs[0]] if rungs else outline.load
    rates = {name: rate * load / outline.load for name, rate in timings.per_second.items()}
    wanted_s = min(_sampling_s(question, rates), question.time_s / _STEADY_RUNS_IN_THE_TIME) / STEADY_WINDOWS
    window_s = outline.schedule.window or max(wanted_s, _LOAD_WINDOW_S if rungs else _WINDOWS_S[0])
    longer = 2 ** timings.growths.get(rungs[0], 0) if rungs else 1
    warmup_s = longer * _warmup_s(question, timings)
    duration_s = _up(warmup_s + longer * STEADY_WINDOWS * max(window_s, timings.answer_s))
    schedule = _written(duration=duration_s, warmup=warmup_s)
    scenario = _varied(question, faults={}, schedule=schedule, load=units.MULTIPLE.format(load))
    return RoundLayout(scenario, {CONTROL: rungs[0]} if rungs else {}, None, duration_s)


def _sampling_s(question: Question, per_second: Mapping[str, float]) -> float:
    """How long one level must be on for every limit to have the samples that it needs to hold."""
    needs = [(share_floor(allowed_share(each)), per_second[each.workload]) for each in question.objectives]
    return _SPARE_SAMPLES * max((samples / rate for samples, rate in needs if rate), default=0.0)


def _warmup_s(question: Question, timings: Timings) -> float:
    given = question.scenario.outline.schedule.warmup
    return _up(max(_WARMUP_S if given is None else given, 2 * timings.answer_s))


def _varied(question: Question, **sections: Any) -> Scenario:
    slos = [slo.model_dump(mode="json", exclude_none=True) for slo in question.slos]
    return varied(question.scenario, pairs=[], mitigations={}, slos=slos, **sections)


def _name(question: Question, rung: int) -> str:
    return f"{question.variable.name} {amount(question.setting.unit, question.ladder.levels[rung], 9)}"


def _written(**seconds: float) -> dict[str, str]:
    return {key: units.DURATION.format(value) for key, value in seconds.items()}


def _up(seconds: float) -> float:
    return math.ceil(seconds * 20 - 1e-9) / 20
