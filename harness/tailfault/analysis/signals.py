"""What attribution looks at, each observation placed at the moment when a fault could have caused it.

A long stream crosses many windows. Filed under its due time, its stall would land on an innocent one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tailfault.analysis.arrays import Flags, Floats, Indices, Span, counts, cuts, within
from tailfault.analysis.percentiles import count_failed, in_order, nearest_rank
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
        due_s, ok = traffic.due_s[traffic.sent], traffic.ok[traffic.sent]
        if not traffic.info.streams:
            latency = _signal("latency", due_s, traffic.times("latency")[traffic.sent], timeout_ms)
            return cls((latency,), due_s, due_s[~ok], np.empty(0), np.empty(0))

        gaps = run.gaps[(run.gaps.workload == traffic.name) & (run.gaps.due_s < horizon_s)]
        gaps = gaps.sort_values("began_s", kind="stable")
        began_s, gap_due_s = gaps.began_s.to_numpy(float), gaps.due_s.to_numpy(float)
        ttft_ms = traffic.column("ttft_ms")[traffic.sent]
        timed_out = traffic.timed_out[traffic.sent]
        fatal, by_first_wait = _fatal_waits(gaps, due_s[timed_out], ttft_ms[timed_out])
        gap_ms = np.where(fatal, np.inf, gaps.gap_ms.to_numpy(float))
        tokenless = ~ok & np.isnan(ttft_ms)
        tokenless[timed_out] |= by_first_wait
        # A stream that failed with no fatal gap on record is placed at its last token.
        unplaced = ~ok & ~tokenless & ~np.isin(due_s, gap_due_s[fatal])
        last_token_s = due_s + np.fmax(traffic.column("last_token_ms")[traffic.sent], ttft_ms) / 1000
        failed_at_s = np.sort(np.concatenate([due_s[tokenless], began_s[fatal], last_token_s[unplaced]]))
        timed = (
            _signal("ttft", due_s, np.where(tokenless, np.inf, ttft_ms), timeout_ms),
            _signal("max_gap", began_s, gap_ms, timeout_ms),
        )
        return cls(timed, due_s, failed_at_s, began_s, gap_due_s)

    def failures(self, spans: Sequence[Span]) -> tuple[Indices, Indices]:
        """In each span, how many requests failed, and how many could have: those due, and older streams."""
        failed = counts(self.failed_at_s, spans)
        older = [
            np.count_nonzero(self.gap_due_s[cut] < span.start_s)
            for span, cut in zip(spans, cuts(self.gap_at_s, spans), strict=True)
        ]
        return failed, np.maximum(counts(self.due_s, spans) + np.array(older, dtype=np.intp), failed)


def _fatal_waits(gaps: pd.DataFrame, due_s: Floats, ttft_ms: Floats) -> tuple[Flags, Flags]:
    """Which gaps were fatal, and which of these timed-out streams were lost waiting for their first token.

    A timeout may strike a stream that is flowing well again. What killed it is its longest wait.
    """
    fatal = gaps.fatal.eq(True).to_numpy(copy=True)
    of_timeouts = gaps.due_s.isin(due_s).to_numpy()
    theirs = gaps.reset_index(drop=True)[of_timeouts]
    longest = theirs.loc[theirs.groupby("due_s").gap_ms.idxmax()]
    longest_ms = longest.set_index("due_s").gap_ms.reindex(due_s).to_numpy(float)
    by_first_wait = ttft_ms > longest_ms
    fatal[of_timeouts] = False
    fatal[longest.index[~longest.due_s.isin(due_s[by_first_wait])]] = True
    return fatal, by_first_wait


def _signal(endpoint: Endpoint, at_s: Floats, ms: Floats, timeout_ms: float) -> Signal:
    unknown = np.isnan(ms)
    if unknown.any():
        at_s, ms = at_s[~unknown], ms[~unknown]
    return Signal(endpoint, at_s, ms, timeout_ms)
