"""Finds the stretches of a series that chance does not explain, and what shape they have. It knows no units.

Every test asks for more evidence the longer the series is, since a long one has more chances to look odd.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tailfault.analysis.stats.arrays import Flags, Floats

_SURE = 7.0
"""The log-likelihood that a stretch needs, above the log of the series' length: about 1 in 1,000."""
_NEIGHBOURS = 30
_FEWEST_IN_A_FLAP, _MOST_CHANCE_OF_FLAPS = 3, 0.25
_FEWEST_IN_A_LEVEL = 5
_FEWEST_IN_A_LINE = 8
_FEWEST_FOR_A_SPREAD = 10
_TOOTH_SHARE = 0.08


class UsualLevel(NamedTuple):
    """The lowest level that a series keeps for a while."""

    value: float
    spread: float
    """As a standard deviation."""
    margin: float
    """How far above it a reading is high."""
    strays: float
    """The share of readings that are high all the same."""


class FittedLine(NamedTuple):
    """A straight line over some readings."""

    rows: slice
    first: float
    last: float


def usual_level(values: Floats, least_margin: float, least_share: float) -> UsualLevel:
    smooth = _rolling_median(values, min(max(len(values) // 10, 3), 15) | 1)
    quiet, value = np.ones(len(values), dtype=bool), float(smooth.min())
    least = max(least_margin, least_share * abs(value))
    for _ in range(3):
        # A handful of readings can be close together by luck.
        spread = _spread(np.diff(values[quiet] if quiet.sum() >= _FEWEST_FOR_A_SPREAD else values)) / 2**0.5
        quiet = smooth <= max(value, smooth.min()) + max(least, 2.5 * spread)
        value = float(np.median(values[quiet]))
    spread = max(spread, _spread(values[quiet] - value))
    margin = max(least, 3 * spread, 0 if quiet.sum() >= _FEWEST_FOR_A_SPREAD else 0.25 * abs(value))
    return UsualLevel(value, spread, margin, float(np.mean(values[quiet] > value + margin)))


def dense(flags: Flags, usual: float, shares: Sequence[float]) -> list[slice]:
    """Where flags come at one of `shares` and not at the `usual` one, in order."""
    needed = math.log(max(len(flags), 1)) + _SURE
    scores = [
        np.where(flags, math.log(share / usual), math.log((1 - share) / (1 - usual)))
        for share in shares
        if share > usual
    ]
    found, waiting = [], [(0, len(flags))] if scores else []
    while waiting:
        first, last = waiting.pop()
        (best, start, end), score = max(
            ((_best_run(score, first, last), score) for score in scores), key=lambda pair: pair[0][0]
        )
        if best < needed:
            continue
        lull, lull_start, lull_end = _best_run(score, start, end, sign=-1)
        if lull >= needed:
            start, end = lull_start, lull_end
        else:
            found.append(slice(start, end))
        waiting += [(first, start), (end, last)]
    return sorted(found, key=lambda rows: rows.start)


def runs(flags: Flags) -> list[slice]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return [slice(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True)]


def unbroken(lost: Flags, least_chance: float) -> list[slice]:
    """Runs too long for the random loss around them. A link that flaps starts few runs, so it counts."""
    if lost.all():
        return runs(lost)
    found, answered = runs(lost), np.cumsum(~lost)
    places = answered[[run.start for run in found]]
    order = np.arange(len(found))
    before = order - np.searchsorted(places, places - _NEIGHBOURS)
    after = np.searchsorted(places, places + _NEIGHBOURS, side="right") - order - 1
    anywhere = max((len(found) - 1) / answered[-1], least_chance)
    nearby = np.maximum(before, after)
    chances = np.maximum(np.where(nearby > 1, (nearby + 1) / _NEIGHBOURS, 0), anywhere).clip(max=1)
    needed = math.log(len(lost)) + _SURE - 1
    lengths = np.array([run.stop - run.start for run in found])
    is_sure = -lengths * np.log(chances) >= needed
    # Random loss seldom leaves long runs in a row, so flaps that are each too short speak for one another.
    for flaps in runs((lengths >= _FEWEST_IN_A_FLAP) & (chances <= _MOST_CHANCE_OF_FLAPS)):
        is_sure[flaps] |= np.sum(-(lengths[flaps] - 1) * np.log(chances[flaps]) - 1) >= needed
    return [run for run, sure in zip(found, is_sure, strict=True) if sure]


def pieces(
    at_s: Floats, values: Floats, level: UsualLevel, rows: slice, splits: int = 2
) -> list[FittedLine] | None:
    """The readings as a level, a line or a few of those; None if they have no such shape."""
    times, heights = at_s[rows] - at_s[rows.start], values[rows] - level.value
    middle = float(np.median(heights))
    first, last = _line(times, heights) if len(heights) >= _FEWEST_IN_A_LINE else (middle, middle)
    allowed = max(level.margin, 0.1 * abs(middle))

    def fits(expected: Floats | float) -> bool:
        off = np.abs(heights - expected) > allowed
        lasting = len(off) >= 5 * _FEWEST_IN_A_LEVEL and dense(off, max(level.strays, 0.05), (0.9,))
        return off.sum() <= 1 + len(off) * (1.5 * level.strays + 0.08) and not lasting

    is_sloped = abs(last - first) > 1.5 * allowed
    if not is_sloped and fits(middle):
        return [FittedLine(rows, middle, middle)]
    parts = _in_two(at_s, values, level, rows, splits) if splits else None
    if parts and len(parts) == 2 and all(part.first == part.last for part in parts):
        stairs = np.repeat([part.first for part in parts], [len(values[part.rows]) for part in parts])
        if (
            np.abs(heights - stairs).sum()
            < np.abs(heights - np.interp(times, times[[0, -1]], [first, last])).sum()
        ):
            return parts
    if is_sloped and fits(np.interp(times, times[[0, -1]], [first, last])):
        return [FittedLine(rows, first, last)]
    return parts


def is_sawtooth(heights: Floats, least_tooth: float) -> bool:
    """Whether they climb in many steps, fall in few, and climb again. Noise rises as often as it falls."""
    steps = np.sign(np.diff(heights))
    if steps.sum() <= 2.5 * math.sqrt(np.abs(steps).sum()):
        return False
    smooth = _rolling_median(heights, _FEWEST_IN_A_LEVEL)
    # A trough is as deep as the lower of the highest readings before and after it.
    rims = np.minimum(np.maximum.accumulate(smooth), np.maximum.accumulate(smooth[::-1])[::-1])
    return bool((rims - smooth).max() > max(least_tooth, _TOOTH_SHARE * float(np.median(heights))))


def _in_two(
    at_s: Floats, values: Floats, level: UsualLevel, rows: slice, splits: int
) -> list[FittedLine] | None:
    """Cut where the two sides' means differ most surely."""
    smooth = _rolling_median(values[rows], _FEWEST_IN_A_LEVEL)
    before = np.arange(_FEWEST_IN_A_LEVEL, len(smooth) - _FEWEST_IN_A_LEVEL + 1)
    if not len(before):
        return None
    gains = np.cumsum(smooth - smooth.mean())[before - 1] ** 2 / (before * (len(smooth) - before))
    cut = rows.start + int(before[gains.argmax()])
    left = pieces(at_s, values, level, slice(rows.start, cut), splits - 1)
    right = left and pieces(at_s, values, level, slice(cut, rows.stop), splits - 1)
    return [*left, *right] if left and right else None


def _line(times: Floats, heights: Floats) -> tuple[float, float]:
    """Its two ends, from the medians of the outer thirds, which a few wild readings do not move."""
    third = len(times) // 3
    apart_s = float(np.median(times[-third:]) - np.median(times[:third]))
    slope = float(np.median(heights[-third:]) - np.median(heights[:third])) / apart_s if apart_s else 0.0
    first = float(np.median(heights - slope * times))
    return first, first + slope * float(times[-1])


def _best_run(scores: Floats, first: int, last: int, sign: int = 1) -> tuple[float, int, int]:
    totals = sign * np.concatenate([[0], np.cumsum(scores[first:last])])
    gains = totals - np.minimum.accumulate(totals)
    end = int(gains.argmax())
    return float(gains[end]), first + int(totals[: end + 1].argmin()), first + end


def _rolling_median(values: Floats, width: int) -> Floats:
    if len(values) <= width:
        return np.full(len(values), np.median(values))
    smooth: Floats = pd.Series(values).rolling(width, center=True).median().bfill().ffill().to_numpy()
    return smooth


def _spread(deviations: Floats) -> float:
    return 1.4826 * float(np.median(np.abs(deviations))) if len(deviations) else 0.0
