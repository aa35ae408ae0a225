"""A shrink's part in the search loop: which trials share the next run, what it shows, and the conclusion."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tailfault import __version__
from tailfault.errors import BadInput
from tailfault.experiments.live.progress import UserInterface
from tailfault.features.search.loop import Player, SearchEnding, SearchLoop, quiet_player
from tailfault.features.search.shrink.delta_debugging import LEAD, Candidate, Observation, Search
from tailfault.features.search.shrink.incident import IncidentTimeline, RunLayout
from tailfault.features.search.shrink.judging import filling_s, observe, tallies_of
from tailfault.features.search.shrink.report import named
from tailfault.features.search.shrink.results import CandidateDecision, EpisodeInfo, Shrunk, Trial
from tailfault.features.search.tallies import BACKLOG, FEW_STREAMS
from tailfault.scenario.loading import varied
from tailfault.scenario.scenario import Scenario
from tailfault.store.run import Run
from tailfault.wording import counted, figure

_RUNS_IN_THE_TIME = 5
_CLOSING_SHARE = 0.3
_MOST_QUIET = 16


class _Round(NamedTuple):
    candidates: list[Candidate]
    layout: RunLayout
    scenario: Scenario
    rule: None = None
    """A timeline's length is fixed."""

    @property
    def duration_s(self) -> float:
        return self.layout.duration_s


def shrink(
    incident: IncidentTimeline, time_s: float, folder: Path, ui: UserInterface, tell: Callable[[str], None]
) -> Shrunk:
    """Raises if no run could be played. After the first, the result's ending says how it went."""
    # The first run has every episode and the full load, so consent to it covers the rest.
    play = quiet_player(ui, f"Others, with no more load, follow for up to {time_s:g} s.")
    return ShrinkSearch(incident, time_s, folder, play, tell).to_the_end()


class ShrinkSearch(SearchLoop[_Round, Shrunk]):
    noun = "run"

    def __init__(
        self,
        incident: IncidentTimeline,
        time_s: float,
        folder: Path,
        play: Player,
        tell: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__(incident.plan.seed, time_s, folder, play, tell, clock)
        self._incident = incident
        self._search = Search(len(incident.episodes), incident.scenario.outline.load)
        self._timeline = tuple(
            EpisodeInfo(fault=each.fault, at_s=each.at, length_s=each.length) for each in incident.episodes
        )
        self._quiet_s = incident.quiet_s
        self._trials: list[Trial] = []
        if (first_s := self._length_s(self._search.next_sets())) >= time_s:
            raise BadInput(
                f"--time: playing the episodes once takes {first_s:.0f} s, and a verdict {LEAD} trials; "
                f"allow {2 * LEAD * first_s:.0f}s or more, or shorten the episodes"
            )

    def _is_settled(self) -> bool:
        return not self._wanted()

    def _out_of_time(self) -> str:
        return "The time ran out; allow more with --time."

    def _wanted(self) -> list[Candidate]:
        search = self._search
        deciding = search.next_sets(closing=True)
        reserve_s = 2 * (self._length_s(deciding) + self._overhead_s)
        closing = self._left_s < max(_CLOSING_SHARE * self._time_s, reserve_s)
        if sets := deciding if closing else search.next_sets():
            return sets
        best = search.shown()
        return search.next_loads(best.episodes, self._incident.lower_loads(best.episodes)) if best else []

    def _length_s(self, candidates: Sequence[Candidate]) -> float:
        return self._incident.lay_out(candidates, self._quiet_s).duration_s

    def _affordable(self, wanted: Sequence[Candidate]) -> list[Candidate]:
        """A run is kept short enough for the search to learn from it before the time is gone."""
        room_s = self._left_s - self._spare_s
        chosen: list[Candidate] = []
        for candidate in wanted:
            limit_s = min(room_s, self._time_s / _RUNS_IN_THE_TIME) if chosen else room_s
            if self._length_s([*chosen, candidate]) <= limit_s:
                chosen.append(candidate)
        return chosen

    def _next_round(self, number: int) -> _Round | None:
        incident, candidates = self._incident, self._affordable(self._wanted())
        if not candidates:
            return None
        # So that whatever one trial leaves behind does not always fall on the same other.
        random.Random(f"{self._seed_of(number)} trials").shuffle(candidates)
        # The trials with no episode go first, where no fault can have come before them.
        candidates.sort(key=lambda each: bool(each.episodes))
        layout = incident.lay_out(candidates, self._quiet_s)
        slos = [slo.model_dump(mode="json", exclude_none=True) for slo in incident.scenario.outline.slos]
        sections = incident.sections(layout, candidates[0].load, self._folder_of(number))
        scenario = varied(incident.scenario, **sections, slos=[slo | {"during": []} for slo in slos])
        return _Round(candidates, layout, scenario)

    def _describe(self, planned: _Round) -> str:
        return f"{counted(len(planned.candidates), 'trial')} at load {figure(planned.candidates[0].load)}x"

    def _learn(self, number: int, planned: _Round, run: Run) -> None:
        objectives, layout, folder = self._incident.plan.objectives, planned.layout, self._folder_of(number)
        tallies = tallies_of(run, objectives)
        seen = [observe(played, tallies, objectives) for played in layout.played]
        for candidate, played, observation in zip(planned.candidates, layout.played, seen, strict=True):
            self._add_trial(candidate, observation, folder.name, layout.timeline[played[0].window].at)
        self._make_room(run, {each.reason for each in seen})

    def _make_room(self, run: Run, reasons: set[str]) -> None:
        """Gives later runs the time for whatever voided this one's trials."""
        incident = self._incident
        if BACKLOG in reasons and self._quiet_s < _MOST_QUIET * incident.quiet_s:
            self._quiet_s = min(2 * self._quiet_s, _MOST_QUIET * incident.quiet_s)
        if FEW_STREAMS in reasons:
            self._quiet_s = max(self._quiet_s, incident.filling_s)
        if not incident.filling_s:
            self._incident = replace(incident, filling_s=filling_s(run))

    def _add_trial(self, candidate: Candidate, seen: Observation, run: str, at_s: float) -> None:
        struck = {episode for each in seen.suspects for episode in each}
        around = [
            stretch
            for stretch in self._incident.stretches(candidate.episodes, self._quiet_s)
            if struck & set(stretch)
        ]
        suspects = [tuple(each for each in stretch if each in struck) for stretch in around[:1]] + around[:1]
        self._search.trials.add(candidate, seen._replace(suspects=tuple(suspects)))
        episodes, load = candidate
        self._trials.append(
            Trial(run=run, at_s=at_s, episodes=episodes, load=load, outcome=seen.outcome, reason=seen.reason)
        )
        why = f" ({seen.reason})" if seen.reason else ""
        self._tell(f"  {named(self._timeline, episodes)}: {seen.outcome.replace('_', ' ')}{why}")

    def _concluded(self, ending: SearchEnding, reason: str | None) -> Shrunk:
        search, trials = self._search, self._search.trials
        best = search.shown()
        lower = self._incident.lower_loads(best.episodes) if best else []
        smallest, minimal, lowest = search.found(lower)
        decisions = [
            CandidateDecision(
                episodes=each.episodes,
                load=each.load,
                standing=trials.standing(each),
                breaches=trials.count(each, "breach"),
                no_breaches=trials.count(each, "no_breach"),
                void=trials.count(each, "void"),
            )
            for each in trials.seen
        ]
        simulated = [name for name, info in self._incident.plan.workloads.items() if info.simulated]
        notes = [f"The server behind {each} was simulated: this describes no real one." for each in simulated]
        return Shrunk(
            version=__version__,
            name=self._incident.scenario.name,
            seed=self._incident.plan.seed,
            ending=ending,
            reason=reason,
            seconds=round(self._elapsed_s, 1),
            timeline=self._timeline,
            original_load=search.load,
            kept=smallest.episodes if smallest else None,
            load=smallest.load if smallest else None,
            minimal=minimal,
            lowest_load=lowest,
            lower_loads=tuple(lower),
            quiet_s=self._quiet_s,
            filling_s=self._incident.filling_s,
            notes=(*self._incident.recorded.notes, *notes),
            decisions=tuple(decisions),
            trials=tuple(self._trials),
        )
