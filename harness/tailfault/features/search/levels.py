"""Whether a limit holds at one level of a setting.

"p99 within 50 ms" is "at most 1% of requests over 50 ms", so every limit is judged as a share. Requests of
one window suffer together, so a sample counts for less the more its windows disagree.

A level is read after every block, so the test is a bet against the share being at its allowance. Such a bet
ever multiplies its stake by 20 with a chance of at most one in 20, however often it is looked at.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np

from tailfault.analysis.stats.arrays import Floats
from tailfault.analysis.stats.power import ALPHA

LEAST_WINDOWS = 3
CONFIRMING_ROUNDS = 2

Standing = Literal["holds", "promising", "undecided", "failing", "breaks"]
"""From best to worst. A promising level looks well within the limit, and lacks only samples. A failing one
looks well over it, and lacks only windows."""
_WORST_LAST: tuple[Standing, ...] = get_args(Standing)

_PROMISING = 0.25
"""Of the allowance. A level with more over would take many times the fewest samples to hold."""
_ON_ROOM = {0.0: 0.35, 0.2: 0.3, 0.45: 0.25, 0.7: 0.1}
_ON_EXCESS = {1.4: 0.2, 2.2: 0.35, 5.0: 0.3, 50.0: 0.15}
"""The part of the stake that is on the odds of being over being so many times those that are allowed."""


@dataclass(frozen=True)
class WindowTally:
    """One window's requests against one limit."""

    round: int
    samples: int
    over: int
    void: str | None = None
    """Why it does not count, if it does not."""
    stalled: bool = False
    """A closed loop stalled, so a good tail here proves nothing."""
    growing: bool = False
    """A backlog or a batch was still growing as its round ended. Only later rounds can then show a hold."""
    ms: Floats = field(default_factory=lambda: np.empty(0), compare=False, repr=False)


class LevelFinding(NamedTuple):
    standing: Standing
    rounds: int
    """How many rounds gave windows that count."""

    @property
    def confirmed(self) -> bool:
        return self.standing in ("holds", "breaks") and self.rounds >= CONFIRMING_ROUNDS

    @property
    def looks(self) -> Standing:
        """What it will probably come to."""
        likely: dict[Standing, Standing] = {"promising": "holds", "failing": "breaks"}
        return likely.get(self.standing, self.standing)


def counting(tallies: Sequence[WindowTally]) -> list[WindowTally]:
    return [tally for tally in tallies if tally.samples and not tally.void]


def judge(tallies: Sequence[WindowTally], allowed: float) -> LevelFinding:
    """A level breaks only if it does without its worst window, and holds only if it does with it."""
    windows = counting(tallies)
    if len(windows) >= LEAST_WINDOWS:
        *others, _ = sorted(windows, key=lambda window: window.over - allowed * window.samples)
        if _shows_excess(others, allowed):
            # A round in which nothing went over confirms nothing.
            bad = {window.round for window in windows if window.over > allowed * window.samples}
            return LevelFinding("breaks", len(bad))
    elif windows and _shows_excess(windows, allowed):
        return LevelFinding("failing", 0)
    grew_in = max((tally.round for tally in tallies if tally.growing), default=-1)
    windows = [window for window in windows if window.round > grew_in]
    rounds = len({window.round for window in windows})
    voided = sum(tally.void is not None for tally in tallies)
    if not windows or any(window.stalled for window in windows):
        return LevelFinding("undecided", rounds)
    over, samples = _discounted(windows)
    if len(windows) >= max(LEAST_WINDOWS, voided) and _shows_room(over, samples, allowed):
        return LevelFinding("holds", rounds)
    return LevelFinding("promising" if over <= _PROMISING * allowed * samples else "undecided", rounds)


def together(findings: Sequence[LevelFinding]) -> LevelFinding:
    """Several limits at one level: it breaks if any does, and holds if all do."""
    worst = max((finding.standing for finding in findings), key=_WORST_LAST.index)
    rounds = [finding.rounds for finding in findings if finding.standing == worst]
    return LevelFinding(worst, max(rounds) if worst == "breaks" else min(rounds))


def samples_to_hold(allowed: float) -> int:
    """The fewest that can show a level to hold: with none over the limit, and every window alike."""
    if not 0 < allowed < 1:
        return 1
    enough = math.ceil(math.log(ALPHA * _ON_ROOM[0]) / math.log1p(-allowed))
    return bisect_left(range(enough), True, key=lambda samples: _shows_room(0, samples, allowed))


def design_effect(over: Sequence[int], samples: Sequence[int]) -> float:
    """How many times more the windows' shares vary than those of independent requests would; at least 1."""
    total, count = sum(samples), len(samples)
    share = sum(over) / total
    if count < 2 or share in (0, 1):
        return 1.0
    spread = sum((events - share * size) ** 2 for events, size in zip(over, samples, strict=True))
    return max(1.0, spread * count / (count - 1) / (total * share * (1 - share)))


def _discounted(windows: Sequence[WindowTally]) -> tuple[float, float]:
    """The requests over the limit, and all, as so many independent ones."""
    over, samples = [window.over for window in windows], [window.samples for window in windows]
    effect = design_effect(over, samples)
    return sum(over) / effect, sum(samples) / effect


def _shows_excess(windows: Sequence[WindowTally], allowed: float) -> bool:
    if not allowed:
        return any(window.over for window in windows)
    return _wins(_ON_EXCESS, *_discounted(windows), allowed)


def _shows_room(over: float, samples: float, allowed: float) -> bool:
    if not allowed or allowed >= 1:
        return over <= allowed * samples
    return _wins(_ON_ROOM, over, samples, allowed)


def _wins(stakes: Mapping[float, float], over: float, samples: float, allowed: float) -> bool:
    """Each part of the stake is multiplied by how much better its odds explain the sample."""
    logs = [
        math.log(stake) + over * math.log(odds or 1) - samples * math.log1p(allowed * (odds - 1))
        for odds, stake in stakes.items()
        if odds or not over
    ]
    return bool(np.logaddexp.reduce(logs) >= -math.log(ALPHA))
