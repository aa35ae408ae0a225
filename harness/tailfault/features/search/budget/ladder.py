"""Which levels to try next, and the bracket so far. Both follow from the findings alone.

Levels are the rungs of a fixed ladder, mildest first, so that rounds and workloads pool their requests. The
budget is the first cliff: the mildest level that breaks, and the harshest below it that holds.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple

from tailfault.features.search.levels import LevelFinding

Findings = Mapping[int, LevelFinding]
"""One workload's, by rung."""

_RUNGS_IN_A_BRACKET = 3
_ROUNDING_ROOM = 0.4
_MOST_PROBES = 4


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


def is_settled(ladder: Ladder, findings: Findings, ceiling: int | None = None) -> bool:
    """Whether more rounds have nothing to add. No level from `ceiling` up may be played."""
    holds, breaks = bracket(findings)
    wall = _least(breaks, ceiling)
    if wall is None:
        return holds == ladder.top
    return wall == 0 or (holds is not None and (holds >= wall or ladder.is_narrow(holds, wall)))


def next_rungs(
    ladder: Ladder, workloads: Sequence[Findings], ceiling: int | None = None, closing: bool = False
) -> list[int]:
    """The most useful first; none once all is settled. When `closing`, that is what confirms an edge."""
    unsettled = [findings for findings in workloads if not is_settled(ladder, findings, ceiling)]
    unsettled.sort(key=lambda findings: _least(bracket(findings, confirmed=False).breaks, ladder.top) or 0)
    wanted = [_wanted_rungs(ladder, findings, ceiling, closing) for findings in unsettled]
    return list(dict.fromkeys(rung for rung in chain(*zip_longest(*wanted)) if rung is not None))


def _wanted_rungs(ladder: Ladder, findings: Findings, ceiling: int | None, closing: bool) -> list[int]:
    playable = {rung: each for rung, each in findings.items() if ceiling is None or rung < ceiling}
    holds, breaks = bracket(playable, confirmed=False)
    wall = _least(breaks, ceiling)
    inside = {rung: each for rung, each in playable.items() if wall is None or rung < wall}
    good = [rung for rung, each in inside.items() if each.standing in ("holds", "promising")]
    floor = max(good, default=-1)
    edges = [rung for rung in playable if rung in (holds, breaks, floor) and not playable[rung].confirmed]
    undecided = sorted(rung for rung in inside if rung > floor)
    probes = _probes(ladder, floor, undecided, wall)
    if not probes and not edges:
        return undecided
    if not probes and wall is not None and floor >= 0:
        # An edge may lie too near the cliff ever to be decided, so the precision's slack is spent beside it.
        beside = [rung for rung in (floor - 1, wall + 1) if 0 <= rung < (ceiling or len(ladder.levels))]
        spare = ladder.is_narrow(max(floor - 1, 0), min(wall + 1, ladder.top))
        edges += [rung for rung in beside if spare and not (rung in playable and playable[rung].confirmed)]
        if holds is not None and holds < floor:  # `floor` may never hold, so close in on what does as well
            edges += [rung for rung in range(floor + 1, wall) if ladder.is_narrow(holds, rung)][-1:]
    return edges + probes if closing else probes + edges


def _probes(ladder: Ladder, floor: int, undecided: list[int], wall: int | None) -> list[int]:
    """New levels between `floor`, which looks good, and `wall`. `undecided` ones there were tried in vain."""
    if wall is None:
        return _climb(ladder, max([floor, *undecided]))
    if floor >= 0 and ladder.is_narrow(floor, wall):
        return []
    if not undecided:
        return _spread(floor, wall, min(_MOST_PROBES, (wall - floor) // 2 or 1))
    # The cliff is probably among them, so close in from both sides; with no room left, they need samples.
    below = _spread(floor, undecided[0], 1) or undecided[:1]
    above = _spread(undecided[-1], wall, 1) or undecided[-1:]
    wider_first = below + above if undecided[0] - floor >= wall - undecided[-1] else above + below
    return wider_first + (
        undecided[len(undecided) // 2 :][:1] if wall - floor > 2 * _RUNGS_IN_A_BRACKET else []
    )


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
