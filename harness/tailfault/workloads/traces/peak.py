"""Finds the busiest stretch of a trace, and loops a stretch at any speed, with its bursts intact."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tailfault.workloads.arrivals import check_volume
from tailfault.workloads.traffic import Counts, Grid, Times

if TYPE_CHECKING:
    from tailfault.workloads.traces.trace import Trace

_CANDIDATE_SLICES = 4096
_TOLERANCE = 0.03


@dataclass(frozen=True, eq=False)
class TraceStretch:
    rows: slice
    began_s: float
    """How far into the trace the stretch lies."""
    length_s: float
    offsets_s: Times

    @property
    def rate(self) -> float:
        return len(self.offsets_s) / self.length_s


class TraceSchedule(NamedTuple):
    due_s: Times
    turns: Counts
    """Each request's place in the endless loop: its row of the stretch is this modulo the stretch's rows."""


def whole(trace: Trace) -> TraceStretch:
    return TraceStretch(slice(0, len(trace.at_ns)), trace.began_s, trace.length_ns / 1e9, trace.at_ns / 1e9)


@functools.lru_cache(maxsize=8)
def find_peak(trace: Trace, window_s: float) -> TraceStretch:
    """The earliest of the busiest half-open windows, or the whole trace if that is shorter than one."""
    at_ns = trace.at_ns
    window_ns = max(1, round(window_s * 1e9))
    if trace.length_ns < window_ns:
        return whole(trace)
    ends = np.searchsorted(at_ns, at_ns + window_ns)
    first = int(np.argmax(ends - np.arange(len(at_ns))))
    rows = slice(first, int(ends[first]))
    return TraceStretch(
        rows, trace.began_s + int(at_ns[first]) / 1e9, window_s, (at_ns[rows] - at_ns[first]) / 1e9
    )


def replay(
    name: str, stretch: TraceStretch, load: float, grid: Grid, random: np.random.Generator
) -> TraceSchedule:
    """In a switchback as many slots as a full block has play one slice, so that they differ by condition."""
    check_volume(name, stretch.rate * load, grid.duration_s)
    loop = _Loop(stretch.offsets_s / load, stretch.length_s / load)
    if grid.slot_s is None or grid.window_s is None or grid.slots_per_block is None:
        played = loop.play(0.0, grid.duration_s)
    else:
        slots = max(1, math.ceil((grid.duration_s - grid.warmup_s) / grid.slot_s - 1e-9))
        blocks = math.ceil(slots / grid.slots_per_block)
        starts = _choose_slices(loop, blocks, grid.slot_s, grid.window_s, random)
        # A slice may have to hold a whole burst, and so be far busier than the stretch.
        in_slices = loop.turns_before(np.array(starts) + grid.slot_s) - loop.turns_before(np.array(starts))
        requests = in_slices.sum() * grid.slots_per_block + in_slices[0] * grid.warmup_s / grid.slot_s
        check_volume(name, requests / grid.duration_s, grid.duration_s)
        slices = [loop.play(start, grid.slot_s) for start in starts]
        # The warm-up is made of slots before the first, which play the first block's slice.
        numbers = range(-math.ceil(grid.warmup_s / grid.slot_s), slots)
        parts = [slices[max(0, slot) // grid.slots_per_block] for slot in numbers]
        begins_s = grid.warmup_s + np.array(numbers) * grid.slot_s
        played = TraceSchedule(
            np.concatenate([part.due_s + begin_s for part, begin_s in zip(parts, begins_s, strict=True)]),
            np.concatenate([part.turns for part in parts]),
        )
    inside = (played.due_s >= 0) & (played.due_s < grid.duration_s)
    # Rounding can put the last request of one lap a hair after the first of the next.
    return TraceSchedule(np.maximum.accumulate(played.due_s[inside]), played.turns[inside])


@dataclass(frozen=True, eq=False)
class _Loop:
    offsets_s: Times
    period_s: float

    def turns_before(self, times_s: Times) -> Counts:
        laps, into_lap_s = np.divmod(times_s, self.period_s)
        return laps.astype(np.int64) * len(self.offsets_s) + np.searchsorted(self.offsets_s, into_lap_s)

    def play(self, start_s: float, length_s: float) -> TraceSchedule:
        first, last = self.turns_before(np.array([start_s, start_s + length_s]))
        turns = np.arange(first, last)
        laps, rows = np.divmod(turns, len(self.offsets_s))
        return TraceSchedule(laps * self.period_s + self.offsets_s[rows] - start_s, turns)


def _choose_slices(
    loop: _Loop, blocks: int, slot_s: float, window_s: float, random: np.random.Generator
) -> list[float]:
    """Where in the loop each block's slice starts. What one block falls short by, the next makes up."""
    # Every candidate is laid over some request, so that no window is empty.
    anchors_s = random.choice(loop.offsets_s, _CANDIDATE_SLICES)
    starts_s = (anchors_s - random.uniform(0.01, 0.99, _CANDIDATE_SLICES) * window_s) % loop.period_s
    before = loop.turns_before(starts_s)
    in_slot = loop.turns_before(starts_s + slot_s) - before
    in_window = loop.turns_before(starts_s + window_s) - before

    rate = len(loop.offsets_s) / loop.period_s
    slack = _TOLERANCE * rate * slot_s
    chosen: list[float] = []
    owed = 0.0
    for _ in range(blocks):
        owed += rate * slot_s
        slot_error = np.abs(in_slot - owed)
        near = np.flatnonzero(slot_error <= slot_error.min() + slack)
        window_error = np.abs(in_window[near] - rate * window_s)
        pick = random.choice(near[window_error <= window_error.min() + max(1, 3 * slack)])
        chosen.append(float(starts_s[pick]))
        owed -= in_slot[pick]
    return chosen
