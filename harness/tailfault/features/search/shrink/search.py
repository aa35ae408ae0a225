"""Plays the trials that the search asks for, several in a run, until it is settled or the time is up."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tailfault import __version__
from tailfault.errors import BadInput, TailfaultError
from tailfault.experiments.interruption import Interruption
from tailfault.experiments.live.progress import UserInterface
from tailfault.experiments.trial import QuietInterface, trial
from tailfault.features.search.shrink.delta_debugging import LEAD, Candidate, Observation, Search
from tailfault.features.search.shrink.incident import Incident
from tailfault.features.search.shrink.judging import filling_s, observe, tallies_of
from tailfault.features.search.shrink.report import named
from tailfault.features.search.shrink.results import CandidateDecision, EpisodeInfo, How, Shrunk, Trial
from tailfault.features.search.tallies import BACKLOG, FEW_STREAMS
from tailfault.scenario.loading import varied
from tailfault.scenario.scenario import MAX_SEED, Scenario
from tailfault.store.reader import open_run
from tailfault.store.run import Run
from tailfault.wording import counted, figure

Player = Callable[[Scenario, int, Path], Run]

_RUNS_IN_THE_TIME = 5
_CLOSING_SHARE = 0.3
_MOST_QUIET = 16
_SPARE_TIME = 1.25


class AskedOnce(QuietInterface):
    """The first run has every episode and the full load, so consent to it covers the rest."""

    def __init__(self, ui: UserInterface, time_s: float) -> None:
        super().__init__(ui)
        self._time_s = time_s
        self._agreed = False

    def confirm(self, question: str) -> None:
        if not self._agreed:
            super().confirm(f"{question} Others, with no more load, follow for up to {self._time_s:g} s.")
            self._agreed = True


def shrink(
    incident: Incident, time_s: float, folder: Path, ui: UserInterface, tell: Callable[[str], None]
) -> Shrunk:
    """Raises if no run could be played. After the first, the result's ending says how it went."""
    quiet = AskedOnce(ui, time_s)

    def play(scenario: Scenario, seed: int, run_folder: Path) -> Run:
        trial(scenario, seed, run_folder, quiet)
        return open_run(run_folder)

    with Interruption():
        return Shrinking(incident, time_s, folder, play, tell).to_the_end()


class Shrinking:
    def __init__(
        self,
        incident: Incident,
        time_s: float,
        folder: Path,
        play: Player,
        tell: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._incident = incident
        self._time_s = time_s
        self._folder = folder
        self._play = play
        self._tell = tell
        self._clock = clock
        self._began = clock()
        self._search = Search(len(incident.episodes), incident.scenario.outline.load)
        self._timeline = tuple(
            EpisodeInfo(fault=each.fault, at_s=each.at, length_s=each.length) for each in incident.episodes
        )
        self._quiet_s = incident.quiet_s
        self._overhead_s = 0.0
        self._runs = 0
        self._trials: list[Trial] = []
        if (first_s := self._length_s(self._search.next_sets())) >= time_s:
            raise BadInput(
                f"--time: playing the episodes once takes {first_s:.0f} s, and a verdict {LEAD} trials; "
                f"allow {2 * LEAD * first_s:.0f}s or more, or shorten the episodes"
            )

    def to_the_end(self) -> Shrunk:
        try:
            while wanted := self._wanted():
                if not (affordable := self._affordable(wanted)):
                    return self._concluded("out_of_time", "The time ran out; allow more with --time.")
                if reason := self._run(affordable):
                    return self._concluded("aborted", reason)
        except KeyboardInterrupt:
            return self._concluded("interrupted", "It was interrupted; the run under way does not count.")
        except TailfaultError as error:
            if not self._runs:
                raise
            return self._concluded("broken", str(error))
        return self._concluded("settled", None)

    @property
    def _left_s(self) -> float:
        return self._time_s - (self._clock() - self._began)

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
        room_s = self._left_s - _SPARE_TIME * self._overhead_s
        chosen: list[Candidate] = []
        for candidate in wanted:
            limit_s = min(room_s, self._time_s / _RUNS_IN_THE_TIME) if chosen else room_s
            if self._length_s([*chosen, candidate]) <= limit_s:
                chosen.append(candidate)
        return chosen

    def _run(self, candidates: list[Candidate]) -> str | None:
        """Gives the reason, if no further run may follow."""
        incident, began, number = self._incident, self._clock(), self._runs + 1
        seed, load = (incident.plan.seed + number) % MAX_SEED, candidates[0].load
        # So that whatever one trial leaves behind does not always fall on the same other.
        random.Random(f"{seed} trials").shuffle(candidates)
        # The trials with no episode go first, where no fault can have come before them.
        candidates.sort(key=lambda each: bool(each.episodes))
        layout = incident.lay_out(candidates, self._quiet_s)
        folder = self._folder / f"run-{number:02}"
        trials = counted(len(candidates), "trial")
        self._tell(f"Run {number}, {layout.duration_s:.0f} s: {trials} at load {figure(load)}x")
        slos = [slo.model_dump(mode="json", exclude_none=True) for slo in incident.scenario.outline.slos]
        sections = incident.sections(layout, load, folder)
        scenario = varied(incident.scenario, **sections, slos=[slo | {"during": []} for slo in slos])
        run = self._play(scenario, seed, folder)
        self._runs = number
        tallies = tallies_of(run, incident.plan.objectives)
        seen = [observe(played, tallies, incident.plan.objectives) for played in layout.played]
        for candidate, played, observation in zip(candidates, layout.played, seen, strict=True):
            self._learn(candidate, observation, folder.name, layout.timeline[played[0].window].at)
        self._make_room(run, {each.reason for each in seen})
        self._overhead_s = max(self._overhead_s, self._clock() - began - layout.duration_s)
        return f"abort_if stopped run {number}: {run.ending.reason}." if run.ending.how == "aborted" else None

    def _make_room(self, run: Run, reasons: set[str]) -> None:
        """Gives later runs the time for whatever voided this one's trials."""
        incident = self._incident
        if BACKLOG in reasons and self._quiet_s < _MOST_QUIET * incident.quiet_s:
            self._quiet_s = min(2 * self._quiet_s, _MOST_QUIET * incident.quiet_s)
        if FEW_STREAMS in reasons:
            self._quiet_s = max(self._quiet_s, incident.filling_s)
        if not incident.filling_s:
            self._incident = replace(incident, filling_s=filling_s(run))

    def _learn(self, candidate: Candidate, seen: Observation, run: str, at_s: float) -> None:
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

    def _concluded(self, ending: How, reason: str | None) -> Shrunk:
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
            seconds=round(self._clock() - self._began, 1),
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
