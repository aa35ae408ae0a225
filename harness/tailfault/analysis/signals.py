"""What attribution looks at, each observation placed at the moment when a fault could have caused it.

A long stream crosses many windows. Filed under its due time, its stall would land on an innocent one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tailfault.analysis.arrays import Flags, Floats, Indices, Span, counts, cuts, kept, selection, within
from tailfault.analysis.percentiles import count_failed, in_order, nearest_rank, select
from tailfault.analysis.results import Endpoint
from tailfault.analysis.traffic import Traffic
from tailfault.store.run import Run

_SHORTEST_MS = 1e-3


@dataclass(frozen=True)
class Scores:
    """Each span's percentiles: a row a span, a column a percentile. NaN where a span is empty."""

    ms: Floats
    """Infinite where the percentile falls among failures."""
    log: Floats
    """ln(ms); where that is infinite, ln(timeout) plus the failed share, so that failures still rank."""
    samples: Indices


@dataclass(frozen=True)
class Signal:
    """Times in milliseconds, infinite for a failure, in order of `at_s`."""

    endpoint: Endpoint
    at_s: Floats
    ms: Floats
    timeout_ms: float

    def pooled(self, spans: Sequence[Span]) -> Floats:
        return in_order(self.ms[within(self.at_s, spans)])

    def pooled_percentile(self, spans: Sequence[Span], percentile: float) -> float:
        return select(self.ms[within(self.at_s, spans)], percentile)

    def scores(self, spans: Sequence[Span], percentiles: Sequence[float]) -> Scores:
        ms = np.empty((len(spans), len(percentiles)))
        failed_share = np.empty((len(spans), 1))
        for row, cut in enumerate(cuts(self.at_s, spans)):
            ordered = np.sort(self.ms[cut])
            ms[row] = [nearest_rank(ordered, percentile) for percentile in percentiles]
            failed_share[row] = count_failed(ordered) / max(len(ordered), 1)
        censored_score = np.log(self.timeout_ms) + failed_share
        log = np.where(np.isinf(ms), censored_score, np.log(np.maximum(ms, _SHORTEST_MS)))
        return Scores(ms, log, counts(self.at_s, spans))


@dataclass(frozen=True)
class Signals:
    """One workload's requests that were sent. Those that were not say nothing about the service."""

    timed: tuple[Signal, ...]
    """Latency; for streams TTFT, then the longest gap."""
    due_s: Floats
    failed_at_s: Floats
    gap_at_s: Floats
    gap_due_s: Floats

    @classmethod
    def of(cls, run: Run, traffic: Traffic, horizon_s: float) -> "Signals":
        timeout_ms = 1000 * traffic.info.timeout_s
        sent = traffic.sent
        due_s, ok = kept(traffic.due_s, sent), traffic.ok[sent]
        if not traffic.info.streams:
            latency = _signal("latency", due_s, kept(traffic.times("latency"), sent), timeout_ms)
            return cls((latency,), due_s, due_s[~ok], np.empty(0), np.empty(0))

        gaps = _Gaps.of(run.gaps, traffic.name, horizon_s)
        ttft_ms = kept(traffic.column("ttft_ms"), sent)
        timed_out = traffic.timed_out[sent]
        fatal, by_first_wait = _fatal_waits(gaps, due_s[timed_out], ttft_ms[timed_out])
        tokenless = ~ok & np.isnan(ttft_ms)
        tokenless[timed_out] |= by_first_wait
        # A stream that failed with no fatal gap on record is placed at its last token.
        unplaced = np.flatnonzero(~ok & ~tokenless)
        unplaced = unplaced[~np.isin(due_s[unplaced], gaps.due_s[fatal])]
        last_token_ms = np.fmax(kept(traffic.column("last_token_ms"), sent)[unplaced], ttft_ms[unplaced])
        last_token_s = due_s[unplaced] + last_token_ms / 1000
        failed_at_s = np.sort(np.concatenate([due_s[tokenless], gaps.began_s[fatal], last_token_s]))
        ttft_ms[tokenless] = np.inf
        timed = (
            _signal("ttft", due_s, ttft_ms, timeout_ms),
            _signal("max_gap", gaps.began_s, np.where(fatal, np.inf, gaps.ms), timeout_ms),
        )
        return cls(timed, due_s, failed_at_s, gaps.began_s, gaps.due_s)

    def failures(self, spans: Sequence[Span]) -> tuple[Indices, Indices]:
        """In each span, how many requests failed, and how many could have: those due, and older streams."""
        failed = counts(self.failed_at_s, spans)
        older = [
            np.count_nonzero(self.gap_due_s[cut] < span.start_s)
            for span, cut in zip(spans, cuts(self.gap_at_s, spans), strict=True)
        ]
        return failed, np.maximum(counts(self.due_s, spans) + np.array(older, dtype=np.intp), failed)


@dataclass(frozen=True)
class _Gaps:
    """Those of one workload's judged streams, in order of `began_s`."""

    began_s: Floats
    due_s: Floats
    ms: Floats
    fatal: Flags

    @classmethod
    def of(cls, gaps: pd.DataFrame, workload: str, horizon_s: float) -> "_Gaps":
        rows = selection(np.flatnonzero((gaps.workload == workload) & (gaps.due_s < horizon_s)))
        due_s, began_s, ms = (gaps[name].to_numpy(float)[rows] for name in ("due_s", "began_s", "gap_ms"))
        order = slice(None) if (began_s[:-1] <= began_s[1:]).all() else np.argsort(began_s, kind="stable")
        return cls(began_s[order], due_s[order], ms[order], gaps.fatal.eq(True).to_numpy()[rows][order])


def _fatal_waits(gaps: _Gaps, due_s: Floats, ttft_ms: Floats) -> tuple[Flags, Flags]:
    """Which gaps were fatal, and which of these timed-out streams were lost waiting for their first token.

    A timeout may strike a stream that is flowing well again. What killed it is its longest wait.
    """
    fatal = gaps.fatal.copy()
    of_timeouts = np.flatnonzero(pd.Series(gaps.due_s, copy=False).isin(due_s))
    theirs = pd.DataFrame({"due_s": gaps.due_s[of_timeouts], "gap_ms": gaps.ms[of_timeouts]}, of_timeouts)
    longest = theirs.loc[theirs.groupby("due_s").gap_ms.idxmax()]
    longest_ms = longest.set_index("due_s").gap_ms.reindex(due_s).to_numpy(float)
    by_first_wait = ttft_ms > longest_ms
    fatal[of_timeouts] = False
    fatal[longest.index[~longest.due_s.isin(due_s[by_first_wait])]] = True
    return fatal, by_first_wait


def _signal(endpoint: Endpoint, at_s: Floats, ms: Floats, timeout_ms: float) -> Signal:
    known = ~np.isnan(ms)
    return Signal(endpoint, kept(at_s, known), kept(ms, known), timeout_ms)
