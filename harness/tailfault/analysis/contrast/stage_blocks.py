"""One stage of a pipeline, or the whole of it, laid out in a fault's blocks and tested like any endpoint."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailfault.analysis.contrast.coincidence import SUB_WINDOWS
from tailfault.analysis.measure.conditions import Contrast, History, span_of, spans_by_side
from tailfault.analysis.measure.own_lag import could_explain
from tailfault.analysis.measure.subject import Subject
from tailfault.analysis.model.findings import AddedTime
from tailfault.analysis.stats import randomisation
from tailfault.analysis.stats.arrays import Floats, Span, counts, divide
from tailfault.analysis.stats.percentiles import Signal, finite, median_of_known
from tailfault.analysis.stats.power import CONTROLS

PERCENTILES = (50.0, 99.0)
ENDLESS_MS = 1e9
"""Stands for a censored window where times are subtracted."""
_WIDTH = 1 + CONTROLS
"""Only our own runs have stages, so every block has our own number of windows."""


@dataclass(frozen=True)
class TimeTable:
    """One percentile: a row a block, with the fault's window first. NaN in a block that takes no part."""

    percentile: float
    ms: Floats
    log: Floats
    sound: bool
    """At most a quarter of the blocks are void."""

    @property
    def kept_ms(self) -> Floats:
        kept: Floats = self.ms[~np.isnan(self.ms).any(axis=1)]
        return kept

    @property
    def bounded_ms(self) -> Floats:
        return np.minimum(self.ms, ENDLESS_MS)

    @cached_property
    def figures(self) -> AddedTime:
        kept = self.kept_ms
        # A stage that a fault kept from starting has no block to compare, but still has its controls.
        rows = kept if len(kept) else self.ms
        control_ms, fault_ms = median_of_known(rows[:, 1:]), median_of_known(rows[:, 0])
        added_ms = randomisation.shift(self.bounded_ms)
        known = np.isfinite([control_ms, fault_ms]).all() and abs(added_ms) < ENDLESS_MS / 4
        return AddedTime(
            percentile=self.percentile,
            control_ms=finite(control_ms),
            fault_ms=finite(fault_ms),
            added_ms=added_ms if known else None,
            control_censored=bool(np.isinf(control_ms)),
            fault_censored=bool(np.isinf(fault_ms)),
        )


@dataclass(frozen=True)
class Blocks:
    """The confirmed blocks of one fault on one pipeline. A timeline has none, and its time is pooled."""

    subject: Subject
    spans: list[Span]
    """`_WIDTH` to a block."""
    planned: int
    fault_spans: list[Span]
    control_spans: list[Span]
    redraws: randomisation.Redraws

    @classmethod
    def of(cls, subject: Subject, contrast: Contrast, history: History, tests: int) -> "Blocks":
        settled = history.blocks(contrast)
        blocks = [block for block in settled if not any(map(history.problem, block))]
        spans = [span_of(window) for block in blocks for window in block]
        faulted, controls = spans_by_side(blocks)
        if history.manifest.mode != "switchback":
            faulted, controls = map(subject.ledger.wait.charges.of, (contrast.condition, contrast.baseline))
        redraws = randomisation.Redraws.of(len(blocks), history.manifest.seed, tests)
        return cls(subject, spans, len(settled), faulted, controls, redraws)

    def __len__(self) -> int:
        return len(self.spans) // _WIDTH

    @cached_property
    def _lags_ms(self) -> tuple[Floats, Floats]:
        """For each of `PERCENTILES`. One hiccup can make a p99, but only lasting lag moves a median."""
        parts = [part for span in self.spans for part in divide(span, SUB_WINDOWS)]
        lag_ms = self.subject.lag.worst_in(parts).reshape(-1, _WIDTH, SUB_WINDOWS)
        return np.median(lag_ms, axis=2), lag_ms.max(axis=2)

    def times(self, signal: Signal) -> list[TimeTable]:
        if not self.spans:
            return [self._pooled(signal, percentile) for percentile in PERCENTILES]
        scores = signal.scores(self.spans, PERCENTILES)
        tables = []
        for column, (percentile, lag_ms) in enumerate(zip(PERCENTILES, self._lags_ms, strict=True)):
            ms, log = scores.ms[:, column].reshape(-1, _WIDTH), scores.log[:, column].reshape(-1, _WIDTH)
            lagged = could_explain(lag_ms, np.exp(log))
            sound = len(self) - int(lagged.sum()) >= 0.75 * self.planned
            # Figures are still given where lag leaves too little to test.
            ms[lagged & sound], log[lagged | (not sound)] = np.nan, np.nan
            tables.append(TimeTable(percentile, ms, log, sound))
        return tables

    def _pooled(self, signal: Signal, percentile: float) -> TimeTable:
        spans = (self.fault_spans, self.control_spans, self.control_spans)
        ms = np.array([[signal.pooled_percentile(each, percentile) for each in spans]])
        return TimeTable(percentile, ms, np.empty((0, _WIDTH)), sound=False)

    def shares(self, event_s: Floats, among_s: Floats) -> Floats:
        among = counts(among_s, self.spans)
        return np.where(among > 0, counts(event_s, self.spans) / np.maximum(among, 1), np.nan).reshape(
            -1, _WIDTH
        )

    def pooled_shares(self, event_s: Floats, among_s: Floats) -> tuple[float | None, float | None]:
        """In control, and under the fault."""

        def share(spans: list[Span]) -> float | None:
            among = int(counts(among_s, spans).sum())
            return int(counts(event_s, spans).sum()) / among if among else None

        return share(self.control_spans), share(self.fault_spans)
