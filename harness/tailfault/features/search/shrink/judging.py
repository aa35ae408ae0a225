"""Whether one trial breached an SLO.

Each kept episode is judged on what the ledger charges to it, and on nothing else. No episode is ever
shortened, so the verdict does not depend on how much quiet time was cut, nor on the run's other trials.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.stats.binomial import breaches
from tailfault.analysis.stats.power import allowed_share
from tailfault.features.search.levels import WindowTally
from tailfault.features.search.meter import GENERATOR, OWN_LAG
from tailfault.features.search.shrink.delta_debugging import Observation
from tailfault.features.search.tallies import (
    BACKLOG,
    FEW_STREAMS,
    UNCONFIRMED,
    UNTOUCHED,
    answer_s,
    count_round,
    workloads_of,
)
from tailfault.store.model import Objective
from tailfault.store.run import Run
from tailfault.wording import counted, duration, measure, percent


class PlayedEpisode(NamedTuple):
    """One episode of one trial."""

    episode: int | None
    """None for the placebo that stands in where there is no episode."""
    fault: str
    window: int
    opens: bool
    """It is the first after a cut, so a backlog that it meets may be of our own making."""


def tallies_of(run: Run, objectives: Sequence[Objective]) -> dict[int, list[WindowTally]]:
    """For each window that was played to its end, a tally for each objective."""
    schedule = PlayedSchedule.of(run)
    windows = schedule.settled_windows
    found = list(count_round(0, schedule, workloads_of(run, schedule), objectives))
    return {
        window.index: [each.tally for each in found[place :: len(windows)]]
        for place, window in enumerate(windows)
    }


def filling_s(run: Run) -> float:
    """How long nine in ten of its slowest streams last; 0 if it has none."""
    workloads = workloads_of(run, PlayedSchedule.of(run)).values()
    return math.ceil(max((answer_s(each, 90) for each in workloads if each.traffic.info.streams), default=0))


def observe(
    played: Sequence[PlayedEpisode], tallies: dict[int, list[WindowTally]], objectives: Sequence[Objective]
) -> Observation:
    if any(each.window not in tallies for each in played):
        return Observation("void", "the run ended before it did")
    for each in played:
        if _has(UNCONFIRMED, tallies[each.window]):
            return Observation("void", f"{each.fault} was not confirmed")
    judged = [
        (each, objective, tally)
        for each in played
        for objective, tally in zip(objectives, tallies[each.window], strict=True)
        if each.episode is None or each.fault in objective.during
    ]
    # Within a stretch, what one episode leaves to the next is part of the incident. And a fault may well be
    # aimed at another workload.
    doubts = [
        tally.void
        for each, _, tally in judged
        if tally.void not in (None, BACKLOG, UNTOUCHED) and (each.opens or tally.void != FEW_STREAMS)
    ]
    breached = [each for each in judged if each[2].void not in (GENERATOR, OWN_LAG) and _breaches(*each[1:])]
    if breached and any(
        each.opens and each.window and _has(BACKLOG, tallies[each.window]) for each in played
    ):
        return Observation("void", BACKLOG)
    if breached:
        where = tuple(dict.fromkeys(each.episode for each, _, _ in breached if each.episode is not None))
        return Observation("breach", _in_words(*max(breached, key=lambda each: each[2].over)), (where,))
    for each, objective, tally in judged:
        if tally.over > allowed_share(objective) * tally.samples:
            doubts.append(f"too few requests to tell: {_in_words(each, objective, tally)}")
        if tally.stalled:
            doubts.append(f"{objective.workload} stalled, and sent little meanwhile")
    if judged and not any(tally.samples for _, _, tally in judged):
        doubts.append("no request was due")
    if doubts:
        return Observation("void", str(doubts[0]))
    return Observation("no_breach", "" if judged else "no SLO applies during these episodes")


def _has(void: str, tallies: Sequence[WindowTally]) -> bool:
    return any(tally.void == void for tally in tallies)


def _breaches(objective: Objective, tally: WindowTally) -> bool:
    return breaches(allowed_share(objective), tally.over, tally.samples)


def _in_words(played: PlayedEpisode, objective: Objective, tally: WindowTally) -> str:
    when = "with no fault" if played.episode is None else f"during {played.fault}"
    some = f"{when}, {tally.over:,} of {counted(tally.samples, 'request')} of {objective.workload}"
    if objective.percentile is None:
        did = "failed" if objective.metric == "failed" else "missed the deadline"
        return f"{some} {did}, against a limit of {percent(objective.limit, 6)}"
    limit = f"{duration(objective.limit, 6)} on {measure(objective.metric, objective.percentile)}"
    return f"{some} were over the limit of {limit}"
