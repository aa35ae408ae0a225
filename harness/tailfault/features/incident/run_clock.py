"""Which times of the evidence are played, and at which second of the run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailfault.analysis.stats.arrays import Flags, Floats, Span, within
from tailfault.features.incident.episode import Episode, ReplayRows

QUIET_KEPT_S = 5.0
"""On each side of an episode."""

_WORTH_CUTTING_S = 5.0


@dataclass(frozen=True)
class RunClock:
    kept: tuple[Span, ...]
    """In order and apart. They play one straight after another."""

    @property
    def duration_s(self) -> float:
        return sum(span.length_s for span in self.kept)

    def without_quiet(self, busy: Sequence[Span]) -> "RunClock":
        first_s, last_s = self.kept[0].start_s, self.kept[-1].end_s
        kept: list[Span] = []
        for start_s, end_s in sorted(busy):
            span = Span(max(start_s - QUIET_KEPT_S, first_s), min(end_s + QUIET_KEPT_S, last_s))
            if end_s <= first_s or start_s >= last_s:
                continue
            if kept and span.start_s - kept[-1].end_s < _WORTH_CUTTING_S:
                kept[-1] = Span(kept[-1].start_s, max(kept[-1].end_s, span.end_s))
            else:
                kept.append(span)
        return RunClock(tuple(kept)) if kept else self

    def keeps(self, at_s: Floats) -> Flags:
        return within(at_s, self.kept)

    def in_run(self, at_s: Floats | Sequence[float]) -> Floats:
        """A time that is cut falls where the cut is."""
        ends_s = np.cumsum([0, *(span.length_s for span in self.kept)])
        return np.asarray(np.interp(at_s, np.ravel(self.kept), np.repeat(ends_s, 2)[1:-1]))

    def played(self, episode: Episode) -> Episode | None:
        """In whole milliseconds of the run, with any rows counted from its own start."""
        start_s, end_s = self.in_run(episode.span).round(3).tolist()
        if end_s - start_s < 0.002:
            return None
        rows = episode.rows
        if rows is not None:
            at_s = (self.in_run(rows.at_s) - start_s).clip(min=0).round(3)
            holds = (np.diff(at_s, append=np.inf) > 0) & (at_s < end_s - start_s)
            if not holds.any():
                return None
            rows = ReplayRows(at_s[holds], {name: values[holds] for name, values in rows.columns.items()})
        return replace(episode, start_s=start_s, end_s=end_s, rows=rows)
