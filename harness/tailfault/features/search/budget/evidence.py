"""Every round's tallies together, and what they say of each workload and of all."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tailfault.analysis.stats.arrays import Floats
from tailfault.analysis.stats.binomial import upper_bound
from tailfault.analysis.stats.percentiles import count_over, finite, nearest_rank, percentile_of
from tailfault.analysis.stats.power import allowed_share
from tailfault.features.search.budget import results
from tailfault.features.search.budget.ladder import Bracket, Guess, Ladder, bracket, likely_bracket
from tailfault.features.search.budget.results import (
    CandidateResult,
    Curve,
    Edges,
    Outcome,
    Point,
    Ruling,
    Setting,
    Unconfirmed,
)
from tailfault.features.search.levels import (
    LevelFinding,
    WindowTally,
    counting,
    design_effect,
    judge,
    together,
)
from tailfault.features.search.tallies import TIMING_OUT, UNCONFIRMED, UNTOUCHED
from tailfault.store.model import Objective
from tailfault.wording import counted, duration, figure, listed, measure, percent

_Z = 1.96
_PLAIN = 5
"""A share that is so many times its allowance, or so many times under it, is soon decided."""

_Figure = tuple[float | None, bool, tuple[float | None, float | None]]

PILOT = -2
CONTROLS = -1
"""In place of a rung. The pilot is kept apart because no fault can have lingered in it."""


def _ruling_of(finding: LevelFinding) -> Ruling:
    rulings: dict[str, Ruling] = {"holds": "holds", "breaks": "breaks"}
    return rulings.get(finding.standing, "undecided")


def _point_of(level: float | None, objective: Objective, tallies: Sequence[WindowTally]) -> Point:
    windows, finding = counting(tallies), judge(tallies, allowed_share(objective))
    figure: _Figure = (None, False, (None, None))
    if windows:
        figure = _share(windows) if objective.percentile is None else _time(windows, objective.percentile)
    value, censored, interval = figure
    return Point(
        level=level,
        ruling=_ruling_of(finding),
        confirmed=finding.confirmed,
        value=value,
        censored=censored,
        interval=interval,
        samples=sum(window.samples for window in windows),
        over=sum(window.over for window in windows),
        windows=len(windows),
        void=Counter(tally.void for tally in tallies if tally.void),
    )


def _time(windows: Sequence[WindowTally], percentile: float) -> _Figure:
    ordered = np.sort(np.concatenate([window.ms for window in windows]))
    found, count, share = percentile_of(ordered, percentile), len(ordered), percentile / 100
    beyond = [count_over(window.ms, nearest_rank(ordered, percentile)) for window in windows]
    effect = design_effect(beyond, [window.samples for window in windows])
    reach = _Z * math.sqrt(effect * count * share * (1 - share))
    low, high = (
        finite(ordered[rank - 1]) if 1 <= rank <= count else None
        for rank in (math.floor(count * share - reach), math.ceil(count * share + reach) + 1)
    )
    return found.ms, found.censored, (low, high)


def _share(windows: Sequence[WindowTally]) -> _Figure:
    over, samples = [window.over for window in windows], [window.samples for window in windows]
    effect = design_effect(over, samples)
    trials = max(1, round(sum(samples) / effect))
    events = trials * sum(over) / sum(samples)
    low = 1 - upper_bound(trials - math.floor(events), trials)
    return sum(over) / sum(samples), False, (low, upper_bound(math.ceil(events), trials))


def limit_in_words(objective: Objective) -> str:
    limit = percent(objective.limit, 6) if objective.percentile is None else duration(objective.limit, 6)
    return f"{objective.workload}'s {measure(objective.metric, objective.percentile)} limit of {limit}"


class LadderEvidence:
    def __init__(self, setting: Setting, ladder: Ladder, objectives: Sequence[Objective]) -> None:
        self.setting = setting
        self.ladder = ladder
        self.objectives = objectives
        self.workloads = list(dict.fromkeys(objective.workload for objective in objectives))
        self._tallies: dict[int, dict[int, list[WindowTally]]] = defaultdict(lambda: defaultdict(list))

    def add(self, rung: int, objective: int, tally: WindowTally) -> None:
        self._tallies[rung][objective].append(tally)

    def tallies(self) -> Iterator[tuple[int, int, WindowTally]]:
        """All that were added."""
        for rung, by_objective in self._tallies.items():
            yield from ((rung, place, tally) for place, own in by_objective.items() for tally in own)

    def in_round(self, workload: str, rung: int, number: int) -> list[list[WindowTally]]:
        """For each of its limits."""
        return [
            [each for each in self._at(rung, at) if each.round == number] for at in self._places(workload)
        ]

    def finding(self, workload: str, rung: int) -> LevelFinding:
        return together([finding for _, finding in self._each(workload, rung)])

    def findings(self, workload: str) -> dict[int, LevelFinding]:
        return {rung: self.finding(workload, rung) for rung in self._rungs()}

    def searched(self) -> list[str]:
        """The workloads that may have a cliff to find."""
        return [name for name in self.workloads if not self._excluded(name)]

    def guessed_delays(self, workload: str, metric: str) -> Guess | None:
        """From its waits (`metric`) at the mildest level that seems to break, or else the harshest played."""
        wall = likely_bracket(self.findings(workload)).breaks
        nearest = max(self._rungs(), default=PILOT) if wall is None else wall
        level_s = 0.0 if nearest == PILOT else self.ladder.levels[nearest]
        guesses = [
            _guessed(self.objectives[place], self._ms(PILOT, place), self._ms(nearest, place), level_s)
            for place in self._places(workload)
            if self.objectives[place].metric == metric
        ]
        return min(filter(None, guesses), default=None)

    def edges(self, workloads: Sequence[str]) -> Edges:
        """Of these workloads together: all hold at one edge, and one breaks at the other."""
        excluded = {name: self._excluded(name) for name in workloads}
        searched = [name for name in workloads if not excluded[name]]
        if failing := [name for name in workloads if excluded[name] == "fails_unaided"]:
            return self._edges("fails_unaided", Bracket(None, None), self._broken(failing, PILOT))
        if not searched:
            return self._edges("untouched", Bracket(None, None), [])
        brackets = {name: bracket(self.findings(name)) for name in searched}
        holds, breaks = sure = _tightest(list(brackets.values()))
        first = [name for name, each in brackets.items() if each.breaks == breaks]
        broken = [] if breaks is None else self._broken(first, breaks)
        if breaks == 0:
            return self._edges("breaks_throughout", sure, broken)
        if holds == self.ladder.top:
            return self._edges("holds_throughout", sure, broken)
        if holds is not None and breaks is not None and self.ladder.is_narrow(holds, breaks):
            return self._edges("bracketed", sure, broken)
        likely = _tightest([likely_bracket(self.findings(name)) for name in searched])
        return self._edges("short", sure, broken, Bracket(*map(_if_new, likely, sure)))

    def candidate(self, rung: int, distance_km: float | None) -> CandidateResult:
        rulings: dict[str, Ruling] = {}
        for name in self.workloads:
            finding = self.finding(name, PILOT if self._excluded(name) == "fails_unaided" else rung)
            rulings[name] = _ruling_of(finding) if finding.confirmed else "undecided"
        verbs = {"holds": "tolerated by", "breaks": "not tolerated by", "undecided": "undecided for"}
        groups = {verb: [name for name in rulings if rulings[name] == each] for each, verb in verbs.items()}
        said = "; ".join(f"{verb} {listed(names)}" for verb, names in groups.items() if names)
        level = self.ladder.levels[rung]
        what = results.level_in_words(self.setting, level)
        what = f"{figure(distance_km, 6)} km of fibre ({what})" if distance_km else what
        return CandidateResult(
            level=level, distance_km=distance_km, workloads=rulings, sentence=f"{what}: {said}."
        )

    def curves(self) -> Iterator[Curve]:
        for place, objective in enumerate(self.objectives):
            calm = [*self._at(PILOT, place), *self._at(CONTROLS, place)]
            points = [_point_of(None, objective, calm)] if calm else []
            for rung in self._rungs():
                points.append(_point_of(self.ladder.levels[rung], objective, self._at(rung, place)))
            yield Curve(objective=objective, points=tuple(points))

    def cautions(self) -> Iterator[str]:
        for name in self.searched():
            findings = self.findings(name)
            sure = bracket(findings)
            held = [rung for rung, each in findings.items() if each.standing == "holds"]
            if sure.breaks is not None and max(held, default=0) > sure.breaks:
                yield (
                    f"{name} broke at {self._amount(sure.breaks)} but held at {self._amount(max(held))}, "
                    "which is harsher. The bracket is the first cliff."
                )
        for name in self.workloads:
            if rungs := [rung for rung in self._rungs() if self._was_left_growing(name, rung)]:
                yield (
                    f"At {listed([self._amount(rung) for rung in rungs])}, the backlog or the batch of "
                    f"{name} was still growing when the round ended, so that is not shown to hold. Longer "
                    "rounds would decide it: allow more --time."
                )
        yield from (
            f"The fault met none of the packets of {name}, so the overall bracket leaves it out."
            for name in self.workloads
            if self._excluded(name) == "untouched"
        )
        for name in self.workloads:
            for place in self._places(name):
                tallies = [tally for rung in self._rungs() for tally in self._at(rung, place)]
                void = Counter(tally.void for tally in tallies if tally.void and tally.void != UNTOUCHED)
                if void and (UNCONFIRMED in void or TIMING_OUT in void or void.total() > len(tallies) / 10):
                    why = "; ".join(f"in {count} {reason}" for reason, count in void.most_common())
                    share = f"{void.total()} of {counted(len(tallies), 'window')}"
                    yield f"For {limit_in_words(self.objectives[place])}, {share} did not count: {why}."

    def _was_left_growing(self, workload: str, rung: int) -> bool:
        last = self._at(rung, self._places(workload)[0])[-1:]
        return any(tally.growing for tally in last) and self.finding(workload, rung).standing != "breaks"

    def _edges(
        self, outcome: Outcome, rungs: Bracket, broken: list[str], likely: Bracket | None = None
    ) -> Edges:
        holds, breaks = rungs
        holds_at, breaks_at = map(self._level, rungs)
        sentence = results.edges_in_words(self.setting, outcome, holds_at, breaks_at, broken)
        unconfirmed = None
        if likely and likely != (None, None):
            unconfirmed = Unconfirmed(
                holds_at=self._level(likely.holds), breaks_at=self._level(likely.breaks)
            )
            sentence += f" {results.unconfirmed_in_words(self.setting, unconfirmed)}"
        return Edges(
            outcome=outcome,
            holds_at=holds_at,
            breaks_at=breaks_at,
            width=None if holds is None or breaks is None else self.ladder.width(holds, breaks),
            broken=tuple(broken),
            unconfirmed=unconfirmed,
            sentence=sentence,
        )

    def _level(self, rung: int | None) -> float | None:
        return None if rung is None else self.ladder.levels[rung]

    def _excluded(self, workload: str) -> Outcome | None:
        pilot = self.finding(workload, PILOT)
        if pilot.standing == "breaks" and pilot.confirmed:
            return "fails_unaided"
        place = self._places(workload)[0]
        void = [tally.void for rung in self._rungs() for tally in self._at(rung, place)]
        return "untouched" if UNTOUCHED in void and set(void) <= {UNTOUCHED, UNCONFIRMED} else None

    def _broken(self, workloads: Sequence[str], rung: int) -> list[str]:
        found = (pair for name in workloads for pair in self._each(name, rung))
        return [limit_in_words(objective) for objective, finding in found if finding.standing == "breaks"]

    def _each(self, workload: str, rung: int) -> Iterator[tuple[Objective, LevelFinding]]:
        for place in self._places(workload):
            objective = self.objectives[place]
            yield objective, judge(self._at(rung, place), allowed_share(objective))

    def _places(self, workload: str) -> list[int]:
        return [place for place, objective in enumerate(self.objectives) if objective.workload == workload]

    def _at(self, rung: int, objective: int) -> list[WindowTally]:
        return self._tallies[rung][objective] if rung in self._tallies else []

    def _ms(self, rung: int, objective: int) -> Floats:
        """In order of size."""
        return np.sort(np.concatenate([[], *(each.ms for each in counting(self._at(rung, objective)))]))

    def _rungs(self) -> list[int]:
        return sorted(rung for rung in self._tallies if rung >= 0)

    def _amount(self, rung: int | None) -> str:
        return "no fault" if rung is None else results.amount(self.setting.unit, self.ladder.levels[rung])


def _guessed(objective: Objective, calm_ms: Floats, there_ms: Floats, level_s: float) -> Guess | None:
    """Each percentile of the waits is taken to rise in a straight line: by the delay, or by more.

    The slowest often meet it twice, since they open a connection first.
    """
    if not len(calm_ms) or not len(there_ms):
        return None

    def slope(percentile: float) -> float:
        rise_ms = nearest_rank(there_ms, percentile) - nearest_rank(calm_ms, percentile)
        return rise_ms / 1000 / level_s if level_s else 1

    def level_with(share_over: float) -> float:
        percentile = round(100 * (1 - share_over), 9)
        room_ms = objective.limit - nearest_rank(there_ms, percentile)
        return level_s + room_ms / 1000 / max(slope(percentile), 1)

    allowed = allowed_share(objective)
    safe, broken = level_with(allowed / _PLAIN), level_with(min(allowed * _PLAIN, (1 + allowed) / 2))
    if not slope(50) > 0.5 or not math.isfinite(broken):  # most never meet it, or many fail
        return None
    # A tail that is over the limit with no delay says nothing of where to look.
    return Guess(min(broken, max(broken / 3, safe)), broken)


def _if_new(likely: int | None, sure: int | None) -> int | None:
    return None if likely == sure else likely


def _tightest(brackets: Sequence[Bracket]) -> Bracket:
    held = [each.holds for each in brackets if each.holds is not None]
    breaks = min((each.breaks for each in brackets if each.breaks is not None), default=None)
    return Bracket(min(held) if len(held) == len(brackets) else None, breaks)
