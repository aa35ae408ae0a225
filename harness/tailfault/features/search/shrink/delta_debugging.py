"""Delta debugging under noise, as pure functions of the trials so far.

The search goes down on a single breach, which is cheap, and claims only what repeated trials have decided. A
set that stops leaning toward a breach is simply no longer the smallest, so no early mistake is final.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal, NamedTuple

LEAD = 3
"""A candidate is decided when one outcome is this far ahead of the other: Wald's sequential test."""
MOST_TRIALS = 20
"""Of a candidate. Void ones are counted apart, and as many are allowed."""
MOST_IN_A_RUN = 2
"""Under the lead, so that one bad run decides nothing."""

Episodes = tuple[int, ...]
"""Places in the timeline, in order of time."""
Outcome = Literal["breach", "no_breach", "void"]
Standing = Literal["breach", "no_breach", "open", "undecided"]


class Candidate(NamedTuple):
    episodes: Episodes
    load: float


class Observation(NamedTuple):
    outcome: Outcome
    reason: str = ""
    suspects: tuple[Episodes, ...] = ()
    """Subsets that lie where the breach was, and so are worth trying first."""


def chance_of_error(trial_error: float) -> float:
    """The most often that a decision is wrong, if each trial is wrong this often, independently."""
    return 1 / (1 + ((1 - trial_error) / trial_error) ** LEAD)


@dataclass
class Trials:
    seen: dict[Candidate, list[Observation]] = field(default_factory=dict)
    needed: int = LEAD
    """One more once trials of the same candidate have disagreed, which shows that the noise is there."""

    def add(self, candidate: Candidate, observation: Observation) -> None:
        self.seen.setdefault(candidate, []).append(observation)
        if self.count(candidate, "breach") and self.count(candidate, "no_breach"):
            self.needed = LEAD + 1

    def count(self, candidate: Candidate, outcome: Outcome) -> int:
        return sum(each.outcome == outcome for each in self.seen.get(candidate, ()))

    def lead(self, candidate: Candidate) -> int:
        return self.count(candidate, "breach") - self.count(candidate, "no_breach")

    def standing(self, candidate: Candidate) -> Standing:
        if abs(lead := self.lead(candidate)) >= self.needed:
            return "breach" if lead > 0 else "no_breach"
        void = self.count(candidate, "void")
        return "open" if max(len(self.seen.get(candidate, ())) - void, void) < MOST_TRIALS else "undecided"

    def was_tried(self, candidate: Candidate) -> bool:
        """A void trial is played again, unless that keeps happening."""
        seen = self.seen.get(candidate, ())
        return len(seen) >= LEAD or any(each.outcome != "void" for each in seen)

    def leans_to_breach(self, candidate: Candidate) -> bool:
        return self.lead(candidate) > 0 and self.standing(candidate) != "undecided"

    def to_decide(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Each as often as could decide it, and never so often as to overshoot."""
        return [
            each
            for each in dict.fromkeys(candidates)
            if self.standing(each) == "open"
            for _ in range(min(self.needed - abs(self.lead(each)), MOST_IN_A_RUN))
        ]


class Smallest(NamedTuple):
    smallest: Candidate | None
    """The fewest episodes that were decided to breach, at the lowest load at which they were."""
    minimal: bool
    """At the scenario's load, it was decided not to breach without any one of them, and with none."""
    lowest: bool
    """The next lower load was decided not to breach, or there is none."""


@dataclass(frozen=True)
class Search:
    count: int
    load: float
    trials: Trials = field(default_factory=Trials)

    @property
    def whole(self) -> Candidate:
        return Candidate(tuple(range(self.count)), self.load)

    @property
    def nothing(self) -> Candidate:
        return Candidate((), self.load)

    def next_sets(self, closing: bool = False) -> list[Candidate]:
        """The trials of the next run, the most wanted first; none once the episodes are settled.

        `closing` says that time is short, so that deciding what is in hand comes before going further.
        """
        trials = self.trials
        if not trials.seen:
            return [self.whole, self.nothing]
        best = self._fewest([each for each in self._sets() if trials.leans_to_breach(each)])
        if best is None:
            return trials.to_decide([self.whole])
        if closing and (wanted := trials.to_decide([best])):
            return wanted
        for subsets in self._subsets(best):
            candidates = [Candidate(each, self.load) for each in dict.fromkeys(subsets)]
            if untried := [each for each in candidates if not trials.was_tried(each)]:
                return untried
        return trials.to_decide([best, *self._neighbours(best)])

    def next_loads(self, episodes: Episodes, lower: Sequence[float]) -> list[Candidate]:
        """Trials at one load. The lowest goes first, since many faults breach at any; then by halving."""
        trials, rungs = self.trials, [Candidate(episodes, load) for load in (*sorted(lower), self.load)]
        top = next(place for place, rung in enumerate(rungs) if trials.leans_to_breach(rung))
        tried = [place for place in range(top) if trials.was_tried(rungs[place])]
        if top and top - 1 not in tried:
            return trials.to_decide([rungs[(tried[-1] + top) // 2 if tried else 0]])
        return trials.to_decide([rungs[top]]) or trials.to_decide(rungs[:top][-1:])

    def shown(self) -> Candidate | None:
        """The smallest set that was decided to breach at the scenario's load."""
        return self._fewest([each for each in self._sets() if self.trials.standing(each) == "breach"])

    def found(self, lower: Sequence[float]) -> Smallest:
        standing = self.trials.standing
        if (best := self.shown()) is None:
            return Smallest(None, minimal=False, lowest=False)
        rungs = [best._replace(load=load) for load in (*sorted(lower), self.load)]
        top = next(place for place, rung in enumerate(rungs) if standing(rung) == "breach")
        return Smallest(
            rungs[top],
            minimal=all(standing(each) == "no_breach" for each in self._neighbours(best)),
            lowest=top == 0 or standing(rungs[top - 1]) == "no_breach",
        )

    def _sets(self) -> list[Candidate]:
        return [each for each in self.trials.seen if each.load == self.load]

    def _fewest(self, candidates: Sequence[Candidate]) -> Candidate | None:
        return min(candidates, key=lambda each: (len(each.episodes), -self.trials.lead(each)), default=None)

    def _neighbours(self, best: Candidate) -> list[Candidate]:
        less_one = [_without(best.episodes, (episode,)) for episode in best.episodes]
        return [*(Candidate(each, self.load) for each in less_one), self.nothing] if less_one else []

    def _subsets(self, best: Candidate) -> Iterator[list[Episodes]]:
        """The suspects; then ever smaller parts, and all but each part, down to all but one episode."""
        episodes = best.episodes
        suspects = [each for seen in self.trials.seen[best] for each in seen.suspects]
        yield [each for each in suspects if set(each) < set(episodes)]
        parts = 1
        while parts < len(episodes):
            parts = min(2 * parts, len(episodes))
            edges = [part * len(episodes) // parts for part in range(parts + 1)]
            pieces = [episodes[first:last] for first, last in pairwise(edges)]
            yield pieces
            yield [_without(episodes, piece) for piece in pieces]


def _without(episodes: Episodes, left_out: Episodes) -> Episodes:
    return tuple(each for each in episodes if each not in left_out)
