"""Why each blamed fault hurt.

Only this file knows which fault is meant. It turns each into spans of time with it and without, and all that
measures (`examination`, with `tails`, `sockets`, `stalls`, `endings` and `watch`), decides (`account`) and
words (`sentences`, `clues`) sees only those.
"""

import math
from collections.abc import Iterator, Sequence

from tailfault.analysis.diagnosis.account import account_for
from tailfault.analysis.diagnosis.clues import clues, place
from tailfault.analysis.diagnosis.examination import examine
from tailfault.analysis.diagnosis.recovery import Misses, recovery_s
from tailfault.analysis.diagnosis.sentences import REMEDIES, explain
from tailfault.analysis.diagnosis.slowest import slowest_requests
from tailfault.analysis.diagnosis.symptoms import Change, Harm, Wait
from tailfault.analysis.diagnosis.tails import Question
from tailfault.analysis.diagnosis.telemetry import SERIES, Watch
from tailfault.analysis.measure.conditions import History
from tailfault.analysis.measure.ledger import Ledger
from tailfault.analysis.measure.subject import Subject
from tailfault.analysis.measure.telemetry import readings_of
from tailfault.analysis.model.findings import Diagnosis
from tailfault.analysis.model.measurements import Endpoint
from tailfault.analysis.model.summary import Attribution
from tailfault.analysis.stats.arrays import Span
from tailfault.store.run import Run
from tailfault.wording import typical

__all__ = ["diagnose", "slowest_requests"]

_OVERLAPPED = " Another fault was on for some of this time, and the evidence is of both."


def diagnose(
    run: Run, subjects: Sequence[Subject], rows: Sequence[Attribution], history: History
) -> list[Diagnosis]:
    """In the order of `rows`."""
    rows = [row for row in rows if row.verdict in ("blamed", "coincided")]
    if not rows:
        return []
    watch = Watch(readings_of(run, SERIES), run.manifest.layout)
    found = {
        (each.workload, each.fault): each
        for subject in subjects
        if (own := [row for row in rows if row.workload == subject.name])
        for each in _of_workload(subject, own, watch, history)
    }
    return [found[row.workload, row.fault] for row in rows]


def _of_workload(
    subject: Subject, rows: Sequence[Attribution], watch: Watch, history: History
) -> Iterator[Diagnosis]:
    ledger = subject.ledger
    questions = [_question(row, ledger, history) for row in rows]
    misses = Misses.of(ledger, history)
    opening = Span(0, min((window.start_s for window in history.harmful_windows), default=0))
    symptoms = examine(ledger, watch.of_workload(subject.traffic), questions, opening)
    for row, question, seen in zip(rows, questions, symptoms, strict=True):
        account = account_for(seen)
        missed = misses.under(row.fault) if misses else None
        yield Diagnosis(
            workload=row.workload,
            fault=row.fault,
            mechanism=account.mechanism,
            also=account.also,
            explanation=explain(seen, account) + _OVERLAPPED * _overlapped(row.fault, history),
            where=place(seen, account),
            clues=tuple(clues(seen, account)),
            remedy=REMEDIES[account.mechanism],
            recovery_s=_recovery_s(row, question, seen.wait, ledger, history),
            missed_slo=missed,
            share_of_misses=missed / misses.total if misses and misses.total and missed is not None else None,
            added_ms=account.added_ms if seen.time.known else None,
            parts_ms=dict(account.parts_ms),
        )


def _question(row: Attribution, ledger: Ledger, history: History) -> Question:
    windows, is_timeline = history.confirmed_windows(row.fault), history.manifest.mode != "switchback"
    spans: dict[Endpoint, tuple[Sequence[Span], Sequence[Span]]] = {
        "failed": (ledger.failures.charges.of(row.baseline), ledger.failures.charges.of(row.fault))
    }
    for each in ledger.timed:
        under = each.charges.of_windows(windows)
        if is_timeline and row.endpoint != "failed":
            # A timeline's fault may be on for a moment of a long window.
            under = [each.charges.reaching(window, history.really_on(window)) for window in windows]
        spans[each.endpoint] = each.charges.of(row.baseline), under
    harm = Harm(
        row.endpoint,
        typical(row.endpoint, row.percentile, row.worst_request),
        _change(row.control_ms, row.fault_ms),
        _change(row.control_failed_share, row.fault_failed_share),
    )
    return Question(row.endpoint, row.percentile, spans, harm, is_timeline and row.endpoint != "failed")


def _change(*figures: float | None) -> Change:
    return Change.of([math.nan if each is None else each for each in figures])


def _overlapped(condition: str, history: History) -> bool:
    if history.manifest.mode == "switchback":
        return False
    others = [
        window for window in history.manifest.windows if window.faults and window.condition != condition
    ]
    return any(
        other.start_s < own.end_s and own.start_s < other.end_s
        for own in history.windows_of(condition)
        for other in others
    )


def _recovery_s(
    row: Attribution, question: Question, wait: Wait, ledger: Ledger, history: History
) -> float | None:
    if history.manifest.mode != "switchback":
        return row.recovery_s
    signal = ledger.observe(wait)
    afterwards = [
        Span(history.really_on(window).end_s, min(window.washout_end_s, history.horizon_s))
        for window in history.confirmed_windows(row.fault)
    ]
    return recovery_s(signal, row.percentile or 99.0, question.spans[wait][0], afterwards)
