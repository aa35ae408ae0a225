"""What a shrink found, in sentences: for the terminal, and for the head of the scenario that it writes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tailfault.features.search.shrink.delta_debugging import LEAD, Episodes, chance_of_error
from tailfault.features.search.shrink.results import CandidateDecision, EpisodeInfo, Shrunk
from tailfault.reports.saving import json_text, save
from tailfault.wording import counted, figure, listed, percent

RECORD = "shrink.json"

_MOST_NAMED = 6


def named(timeline: Sequence[EpisodeInfo], episodes: Episodes) -> str:
    """An episode goes by its fault's name, and by its time too if that fault has others."""
    if len(episodes) == len(timeline) > 2:
        return f"all {len(episodes)} episodes"
    faults = [each.fault for each in timeline]
    names = [
        each.fault + (f" at {figure(each.at_s, 6)} s" if faults.count(each.fault) > 1 else "")
        for each in (timeline[place] for place in episodes[:_MOST_NAMED])
    ]
    more = [f"{len(episodes) - _MOST_NAMED} more"] if len(episodes) > _MOST_NAMED else []
    return listed(names + more) if names else "no episode"


def findings(shrunk: Shrunk) -> Iterator[str]:
    if shrunk.reason:
        yield shrunk.reason
    if shrunk.kept is None:
        yield _nothing_shown(shrunk)
    elif not shrunk.kept:
        score = _score(shrunk.decision((), shrunk.original_load))
        yield (
            f"The SLOs are breached with no episode at all ({score}), so none can be blamed. "
            "`tailfault budget --vary load` finds the load at which they hold."
        )
    else:
        yield from _about_the_episodes(shrunk, shrunk.kept)
        yield _about_the_load(shrunk, shrunk.kept)
        yield (
            f"Each verdict took a lead of at least {LEAD} trials, over two runs or more. If one trial in ten "
            f"misleads, independently, at most {percent(chance_of_error(0.1))} of verdicts are wrong."
        )
    yield from shrunk.notes


def write_record(folder: Path, shrunk: Shrunk) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save(folder / RECORD, json_text(shrunk, indent=1))


def _nothing_shown(shrunk: Shrunk) -> str:
    whole = shrunk.decision(tuple(range(len(shrunk.timeline))), shrunk.original_load)
    if whole and whole.standing == "no_breach":
        return (
            f"The whole timeline breaches no SLO during any episode ({_score(whole)}), so there is "
            "nothing to shrink. Check the limits and the load against the incident's."
        )
    voids = [each.reason for each in shrunk.trials if each.outcome == "void"]
    why = f" The last void trial: {voids[-1]}." if voids else ""
    return f"No set of episodes was shown to breach an SLO (the whole timeline: {_score(whole)}).{why}"


def _about_the_episodes(shrunk: Shrunk, kept: Episodes) -> Iterator[str]:
    load = shrunk.original_load
    yield (
        f"Kept {len(kept)} of {counted(len(shrunk.timeline), 'episode')}: {named(shrunk.timeline, kept)} "
        f"({_score(shrunk.decision(kept, load))} at load {figure(load)}x)."
    )
    breaches = [each for each in shrunk.trials if each.outcome == "breach"]
    last = [each for each in breaches if (each.episodes, each.load) == (kept, load)][-1]
    yield f"In the last breach, {last.reason}."
    if shrunk.minimal:
        without = "it" if len(kept) == 1 else "any one of them"
        yield f"Without {without} there was no breach at that load. Another set may breach too."
    else:
        yield "This is the smallest set shown so far. It was not shown that each of its episodes is needed."


def _about_the_load(shrunk: Shrunk, kept: Episodes) -> str:
    assert shrunk.load is not None
    lower = [load for load in shrunk.lower_loads if load < shrunk.load]
    if not shrunk.lower_loads:
        return "No lower load was tried: it would leave too few requests in an episode to judge."
    lowest = f"The lowest load shown to breach is {figure(shrunk.load)}x"
    if not lower:
        return f"{lowest}, and none lower was tried."
    below = shrunk.decision(kept, lower[-1])
    verdict = "does not" if shrunk.lowest_load else "is undecided"
    return f"{lowest}; {figure(lower[-1])}x {verdict} ({_score(below)})."


def _score(decision: CandidateDecision | None) -> str:
    if decision is None:
        return "not tried"
    void = f", and {decision.void} more void" if decision.void else ""
    return (
        f"{decision.breaches} of {counted(decision.breaches + decision.no_breaches, 'trial')} breached{void}"
    )
