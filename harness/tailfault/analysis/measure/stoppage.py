"""Whether the service was still answering when the run ended. One that died has failed, SLOs or none."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tailfault.analysis.measure.charges import EDGE_S, slots_of
from tailfault.analysis.measure.conditions import History
from tailfault.analysis.measure.ledger import Ledger
from tailfault.analysis.measure.service import FAILING_SHARE, backed_up_from, opening_of
from tailfault.analysis.stats.arrays import Flags, Floats, Span, merged, within
from tailfault.analysis.stats.binomial import at_least
from tailfault.analysis.stats.percentiles import select
from tailfault.wording import counted, figure, listed, percent

_FEWEST = 5
"""Failures with no fault on, and successes before them."""
_SHORTEST_S = 0.5
_CHANCE = 1e-6
"""That background failures bunch so. The stretch is picked for its failures, so the bar is high."""


@dataclass(frozen=True)
class Stoppage:
    sentence: str
    for_good: bool
    """Else the run ended too soon after a fault to tell."""


def find_stoppage(ledger: Ledger, history: History) -> Stoppage | None:
    traffic = ledger.traffic
    if np.count_nonzero(traffic.failed) < _FEWEST:
        return None
    found = (_among(own, who, ledger, history) for who, own in _targets(ledger, history))
    return max(filter(None, found), key=lambda each: each.for_good, default=None)


def _targets(ledger: Ledger, history: History) -> Iterator[tuple[str, Flags]]:
    """Another build's answers must not hide one that died."""
    traffic, manifest = ledger.traffic, history.manifest
    if not manifest.builds:
        yield "The service", traffic.sent
        return
    slots, first = slots_of(traffic.due_s, history), next(iter(manifest.builds))
    for build in manifest.builds:
        own = np.array([(window.build or first) == build for window in manifest.windows])
        yield f"Build {build}", traffic.sent & own[slots] & (traffic.due_s >= manifest.warmup_s)


def _among(own: Flags, who: str, ledger: Ledger, history: History) -> Stoppage | None:
    traffic = ledger.traffic
    due_s, failed = traffic.due_s[own], traffic.failed[own]
    faulty = merged(Span(window.start_s, window.handover_s) for window in history.harmful_windows)
    # A stream that a fault cut may have been due long before it.
    struck = np.zeros(len(own), dtype=bool)
    struck[ledger.failures.rows_in(merged(Span(s.start_s - EDGE_S, s.end_s) for s in faulty))] = True
    calm = ~within(due_s, faulty) & ~struck[own]
    onset = _onset(failed[calm])
    # It may have begun under a fault, and every request since the last that was answered is part of it.
    first = len(failed) if onset is None else int(np.flatnonzero(calm)[onset])
    if (total := bool(failed[first:].all())) and (~failed[:first]).any():
        first = int(np.flatnonzero(~failed[:first])[-1]) + 1
    if onset is None and not _is_unexplained(due_s[first:], failed[:first][calm[:first]], ledger, history):
        return None
    if np.count_nonzero(~failed[:first]) < _FEWEST or _was_backed_up(due_s[first], ledger):
        return None
    theirs = np.zeros(len(own), dtype=bool)
    theirs[np.flatnonzero(own)[first:]] = True
    at_s = float(ledger.failures.at_s[theirs[ledger.failures.rows]].min(initial=due_s[-1]))
    calm_s = 0 if onset is None else np.ptp(due_s[calm][onset:])
    for_good = calm_s > _longest_recovery_s(at_s, ledger, history)
    if not for_good and not (total and history.harmful_windows and history.completed):
        return None
    on = [w.condition for w in history.harmful_windows if w.start_s <= at_s < w.washout_end_s]
    when = f"at {figure(round(at_s, 1))} s, " + (f"under {listed(on)}" if on else "with no fault on")
    later = counted(len(failed) - first, "request")
    if not for_good:
        sentence = (
            f"{who} stopped answering {traffic.name} {when}, and the run ended too soon to see it recover."
        )
        return Stoppage(f"{sentence} Lengthen the washout.", for_good=False)
    if total:
        return Stoppage(
            f"{who} stopped answering {traffic.name} {when}, for good: the last {later} failed.", True
        )
    share = percent(float(failed[first:].mean()))
    sentence = (
        f"{who} began to fail {traffic.name} {when}, and never recovered: {share} of the last {later} failed."
    )
    return Stoppage(sentence, for_good=True)


def _is_unexplained(dead_s: Floats, before: Flags, ledger: Ledger, history: History) -> bool:
    """Of a last run of failures under faults: unless each of them failed requests before, and let go."""
    if len(dead_s) < _FEWEST or _by_chance(len(dead_s), len(dead_s), before):
        return False
    failures, harmful = ledger.failures, history.harmful_windows
    earlier = [window for window in harmful if window.washout_end_s <= dead_s[0]]
    let_go = {w.condition for w in earlier if failures.total(failures.charges.of_windows([w]))[0]}
    return not {window.condition for window in harmful[len(earlier) :]} <= let_go


def _onset(failed: Flags) -> int | None:
    """Where a stretch of failures begins that lasts to the end."""
    if not failed.any():
        return None
    onset = len(failed) - 1 - int(np.cumsum(failed[::-1] - 2 * FAILING_SHARE).argmax())
    if (answered := np.flatnonzero(~failed)).size and answered[-1] + 1 < len(failed):
        # Stray failures just before a total stop are no part of it.
        dead_from = int(answered[-1]) + 1
        onset = dead_from if failed[onset:dead_from].sum() < (len(failed) - dead_from) / 4 else onset
    since, before = failed[onset:], failed[:onset]
    count, last = int(since.sum()), since[-max(_FEWEST, len(since) // 10) :]
    still_failing = last.mean() >= max(FAILING_SHARE, since.mean() / 2)
    return onset if count >= _FEWEST and still_failing and not _by_chance(count, len(since), before) else None


def _by_chance(failed: int, among: int, before: Flags) -> bool:
    """The background is at least what one more failure would have made it."""
    return at_least(failed, among, (before.sum() + 1) / (len(before) + 2)) > _CHANCE


def _was_backed_up(at_s: float, ledger: Ledger) -> bool:
    """A backlog that grows into timeouts is an overload, and is reported as one."""
    wait = ledger.wait
    answered: Floats = wait.ms[(wait.at_s < at_s) & np.isfinite(wait.ms)]
    few = opening_of(len(answered))
    opening_ms, last_ms = (select(part.copy(), 50) for part in (answered[:few], answered[-few:]))
    return last_ms > min(backed_up_from(opening_ms), max(2 * opening_ms, wait.timeout_ms / 2))


def _longest_recovery_s(before_s: float, ledger: Ledger, history: History) -> float:
    """What a fault may take: its washout, and twice what one has been seen to need."""
    recovered_s = ledger.failures.charges.recovered_s
    took_s = [
        2 * (recovered_s[window.index] - window.end_s)
        for window in history.harmful_windows
        if recovered_s[window.index] < before_s
    ]
    washouts_s = [window.washout_end_s - window.end_s for window in history.harmful_windows]
    return max(_SHORTEST_S, *took_s, *washouts_s, 0)
