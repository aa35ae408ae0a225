"""Which levels to try next, and the bracket so far. Both follow from the findings alone.

Levels are the rungs of a fixed ladder, mildest first, so that rounds and workloads pool their requests. The
budget is the first cliff: the mildest level that breaks, and the harshest below it that holds.
"""

import math
from bisect import bisect
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple

from tailfault.features.search.levels import LevelFinding

Findings = Mapping[int, LevelFinding]
"""One workload's, by rung."""

_RUNGS_IN_A_BRACKET = 3
_ROUNDING_ROOM = 0.4
_MOST_PROBES = 4


class Guess(NamedTuple):
    """Levels that are expected to hold, and to break, on few samples."""

    safe: float
    broken: float


@dataclass(frozen=True)
class Ladder:
    levels: tuple[float, ...]
    precision: float
    climb: float
    """The most by which a level is harsher than the one tried before it, until something breaks."""

    @classmethod
    def between(
        cls, mildest: float, harshest: float, precision: float, climb: float, also: Iterable[float] = ()
    ) -> "Ladder":
        span = math.log(harshest / mildest)
        steps = math.ceil(abs(span) * (_RUNGS_IN_A_BRACKET + _ROUNDING_ROOM) / math.log1p(precision))
        digits = 3 if precision >= 0.08 else 4
        inner = (float(f"{mildest * math.exp(span * step / steps):.{digits}g}") for step in range(1, steps))
        low, high = sorted((mildest, harshest))
        levels = {mildest, harshest, *also, *(level for level in inner if low < level < high)}
        return cls(tuple(sorted(levels, reverse=harshest < mildest)), precision, climb)

    @property
    def top(self) -> int:
        return len(self.levels) - 1

    def width(self, one: int, other: int) -> float:
        """0.1 where the larger level is 10% more than the smaller."""
        low, high = sorted((self.levels[one], self.levels[other]))
        return high / low - 1

    def is_narrow(self, one: int, other: int) -> bool:
        return self.width(one, other) <= self.precision + 1e-9


class Bracket(NamedTuple):
    holds: int | None
    breaks: int | None


def bracket(findings: Findings, confirmed: bool = True) -> Bracket:
    shown = {rung: each.standing for rung, each in findings.items() if each.confirmed or not confirmed}
    breaks = min((rung for rung, standing in shown.items() if standing == "breaks"), default=None)
    below = (rung for rung, standing in shown.items() if standing == "holds")
    return Bracket(max((rung for rung in below if breaks is None or rung < breaks), default=None), breaks)


def likely_bracket(findings: Findings) -> Bracket:
    """By how the levels look, which is enough to choose the next ones and no more."""
    return bracket(
        {rung: each._replace(standing=each.looks) for rung, each in findings.items()}, confirmed=False
    )


def deciding_rungs(ladder: Ladder, findings: Findings, awaited: Collection[int] = ()) -> set[int]:
    """Those whose findings could still move the bracket. The others are plainly on one side of it.

    A harsher level that only looks good may never hold, so it does not displace one whose hold is `awaited`.
    """
    holds, breaks = bracket(findings, confirmed=False)
    if holds is not None and breaks is not None and ladder.is_narrow(holds, breaks):
        return {holds, breaks}
    floor, wall = likely_bracket(findings)
    spare = {
        rung for rung in awaited if (holds or 0) <= rung < (floor or 0) and findings[rung].looks == "holds"
    }
    if floor is not None and wall is not None and ladder.is_narrow(floor, wall):
        return {floor, wall, *spare}
    return {rung for rung in findings if rung >= (floor or 0) and (wall is None or rung <= wall)} | spare


def is_settled(ladder: Ladder, findings: Findings, ceiling: int | None = None) -> bool:
    """Whether more rounds have nothing to add. No level from `ceiling` up may be played."""
    holds, breaks = bracket(findings)
    wall = _least(breaks, ceiling)
    if wall is None:
        return holds == ladder.top
    return wall == 0 or (holds is not None and (holds >= wall or ladder.is_narrow(holds, wall)))


def next_rungs(
    ladder: Ladder,
    workloads: Sequence[Findings],
    ceiling: int | None = None,
    closing: bool = False,
    guesses: Sequence[Guess | None] = (),
) -> list[int]:
    """The most useful first; none once all is settled. When `closing`, that is what confirms an edge.

    `guesses` are in the order of `workloads`.
    """
    unsettled = [each for each in zip_longest(workloads, guesses) if not is_settled(ladder, each[0], ceiling)]
    unsettled.sort(key=lambda each: _least(likely_bracket(each[0]).breaks, ladder.top) or 0)
    wanted = [_wanted_rungs(ladder, findings, guess, ceiling, closing) for findings, guess in unsettled]
    return list(dict.fromkeys(rung for rung in chain(*zip_longest(*wanted)) if rung is not None))


def _wanted_rungs(
    ladder: Ladder, findings: Findings, guess: Guess | None, ceiling: int | None, closing: bool
) -> list[int]:
    playable = {rung: each for rung, each in findings.items() if ceiling is None or rung < ceiling}
    holds, (good, bad) = bracket(playable, confirmed=False).holds, likely_bracket(playable)
    floor, wall = -1 if good is None else good, _least(bad, ceiling)
    edges = [rung for rung in playable if rung in (holds, bad, floor) and not playable[rung].confirmed]
    undecided = sorted(rung for rung in playable if rung > floor and (wall is None or rung < wall))
    probes = [] if guess is None else _around(ladder, guess, floor, undecided, wall)
    probes = probes or _probes(ladder, floor, undecided, wall)
    if not probes and not edges:
        return undecided
    if not probes and wall is not None and floor >= 0:
        # An edge may lie too near the cliff ever to be decided, so the precision's slack is spent beside it.
        beside = [rung for rung in (floor - 1, wall + 1) if 0 <= rung < (ceiling or len(ladder.levels))]
        spare = ladder.is_narrow(max(floor - 1, 0), min(wall + 1, ladder.top))
        edges += [rung for rung in beside if spare and not (rung in playable and playable[rung].confirmed)]
        if holds is not None and holds < floor:  # `floor` may never hold, so close in on what does as well
            edges += [rung for rung in range(floor + 1, wall) if ladder.is_narrow(holds, rung)][-1:]
    if holds is None or closing:  # if `floor` fails to hold, there must be something else that does
        promising = (rung for rung, each in playable.items() if each.standing == "promising")
        edges += sorted(rung for rung in promising if (holds or 0) <= rung < floor)[-1:]
    return edges + probes if closing else probes + edges


def _probes(ladder: Ladder, floor: int, undecided: list[int], wall: int | None) -> list[int]:
    """New levels between `floor`, which looks good, and `wall`. `undecided` ones there were tried in vain."""
    if wall is None:
        return _climb(ladder, max([floor, *undecided]))
    if floor >= 0 and ladder.is_narrow(floor, wall):
        return []
    if not undecided:
        return _spread(floor, wall, min(_MOST_PROBES, (wall - floor) // 2 or 1))
    # The cliff is probably among them, so close in from both sides.
    below, above = _inward(floor, wall, undecided), _inward(wall, floor, undecided)
    return [below, above] if undecided[0] - floor >= wall - undecided[-1] else [above, below]


def _inward(edge: int, other: int, undecided: list[int]) -> int:
    """A new level if there is room enough to gain by it; else one that more samples should decide."""
    step = (other - edge) / 4
    nearest = min(undecided, key=lambda rung: abs(rung - edge))
    if abs(nearest - edge) >= max(abs(step), 2):
        return round((edge + nearest) / 2)
    return min(undecided, key=lambda rung: abs(rung - edge - step))


def _around(ladder: Ladder, guess: Guess, floor: int, undecided: list[int], wall: int | None) -> list[int]:
    """Two on each side; none once a level has been found on each. The ladder's levels must rise."""
    if wall is not None and floor >= 0:
        return []
    low = min([bisect(ladder.levels, guess.safe), *undecided]) - 1
    high = max([bisect(ladder.levels, guess.broken), *(rung + 1 for rung in undecided)])
    slack = max(0, _RUNGS_IN_A_BRACKET - (high - low))
    low, high = low - (slack + 1) // 2, high + slack // 2
    step = max(_RUNGS_IN_A_BRACKET, (high - low) // 2)
    # Until a level looks good, one probe is mild enough to hold even if some requests meet it twice.
    lowest = low - step if floor >= 0 else min(low - step, bisect(ladder.levels, guess.safe / 2) - 1)
    rungs = dict.fromkeys(min(max(rung, 0), ladder.top) for rung in (low, high, lowest, high + step))
    return [
        rung for rung in rungs if rung > floor and rung not in undecided and (wall is None or rung < wall)
    ]


def _climb(ladder: Ladder, tried: int) -> list[int]:
    rungs: list[int] = []
    while tried < ladder.top and len(rungs) <= _MOST_PROBES:
        higher = range(tried + 1, ladder.top + 1) if tried >= 0 else ()
        within = [rung for rung in higher if ladder.width(tried, rung) < ladder.climb * 1.02 - 1]
        tried = max(within, default=tried + 1)
        rungs.append(tried)
    return rungs


def _spread(low: int, high: int, count: int) -> list[int]:
    """Evenly between two rungs, the middle one first."""
    rungs = {round(low + (high - low) * part / (count + 1)) for part in range(1, count + 1)} - {low, high}
    return sorted(rungs, key=lambda rung: abs(2 * rung - low - high))


def _least(*rungs: int | None) -> int | None:
    return min((rung for rung in rungs if rung is not None), default=None)
