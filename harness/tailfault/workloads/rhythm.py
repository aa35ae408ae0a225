"""When a workload's requests come: at a rate, or as a trace says. Kinds that share these keys subclass it."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from pydantic import model_validator

from tailfault.settings import InputPath, PerSecond, PositiveSeconds
from tailfault.workloads.arrivals import Arrivals, arrive, check_volume
from tailfault.workloads.peak import Peak, find_peak, replay
from tailfault.workloads.trace import PrefixBlocks, read_trace
from tailfault.workloads.traffic import Counts, Grid, Rates, Times
from tailfault.workloads.workload import Workload

DEFAULT_PEAK_WINDOW_S = 60.0


@dataclass(frozen=True, eq=False)
class Rows:
    """The rows of a trace that a run draws on, in order of time. None stands for a column that it lacks."""

    count: int
    noun: str
    """What to call them in a message, such as "trace rows in the peak stretch"."""
    prompt_tokens: Counts | None
    output_tokens: Counts | None
    prefix_blocks: PrefixBlocks | None
    sessions: Counts | None
    """Rows of one conversation share a number; a row that names none has a number of its own."""
    choice: Counts
    """The row of each request."""


@dataclass(frozen=True, eq=False)
class Beats:
    due_s: Times
    turns: Counts
    """A running number per request. Slots that play the same slice of a trace have the same numbers."""
    rhythm: str
    """Follows a rate in a description: "with poisson arrivals", "from a trace"."""
    peak_note: str
    notes: tuple[str, ...] = ()
    rows: Rows | None = None


class Rhythmic(Workload):
    default_rate: ClassVar[float] = 10.0
    default_arrivals: ClassVar[Arrivals] = "poisson"

    rate: PerSecond | None = None
    arrivals: Arrivals | None = None
    trace: InputPath | None = None
    peak_window: PositiveSeconds | None = None

    def rates(self, load: float) -> Rates:
        peak_rps = self._peak(self.trace).rate if self.trace else self.rate or self.default_rate
        return Rates(peak_rps, peak_rps * load)

    def beats(self, name: str, load: float, grid: Grid, random: np.random.Generator) -> Beats:
        """Raises BadInput past the limit on requests."""
        peak_rps, offered_rps = self.rates(load)
        check_volume(name, offered_rps, grid.duration_s)
        if self.trace:
            return self._from_trace(self.trace, load, grid, random)
        arrivals = self.arrivals or self.default_arrivals
        due_s = arrive(arrivals, offered_rps, grid.duration_s, random)
        peak_note = f"the rate as given, {peak_rps:,.6g}/s"
        return Beats(due_s, np.arange(len(due_s)), f"with {arrivals} arrivals", peak_note)

    def _peak(self, trace: Path) -> Peak:
        return find_peak(read_trace(trace), self.peak_window or DEFAULT_PEAK_WINDOW_S)

    def _from_trace(self, path: Path, load: float, grid: Grid, random: np.random.Generator) -> Beats:
        trace, peak = read_trace(path), self._peak(path)
        due_s, turns = replay(peak, load, grid, random)
        count = len(peak.offsets_s)
        sizes = trace.prompt_tokens[peak.rows], trace.output_tokens[peak.rows]
        rows = Rows(count, "trace rows in the peak stretch", *sizes, None, None, turns % count)
        if count == len(trace.at_ns):
            stretch = f"all {peak.length_s:,.6g} s of {path.name}"
        else:
            stretch = f"the busiest {peak.length_s:,.6g} s of {path.name}, from {peak.began_s:,.1f} s in"
        notes = _rate_notes(len(due_s) / grid.duration_s, peak.rate * load, grid)
        return Beats(due_s, turns, "from a trace", f"{count:,} requests in {stretch}", notes, rows)

    @model_validator(mode="after")
    def _has_one_rhythm(self) -> Self:
        if self.trace and (self.rate or self.arrivals):
            key = "rate" if self.rate else "arrivals"
            raise ValueError(f"has both `trace` and `{key}`; a trace says when requests come, so keep one")
        if self.peak_window and not self.trace:
            raise ValueError("`peak_window` finds the peak of a `trace`, and there is none; remove it")
        return self


def _rate_notes(played_rps: float, offered_rps: float, grid: Grid) -> tuple[str, ...]:
    if abs(played_rps / offered_rps - 1) <= 0.1:
        return ()
    if grid.slot_s is None:
        cause = "the run covers only part of a lap of the trace's peak stretch"
    else:
        cause = "no slice of the trace that puts a request in every window comes nearer"
    return (f"The run plays {played_rps:,.3g} requests a second rather than {offered_rps:,.3g}: {cause}.",)
