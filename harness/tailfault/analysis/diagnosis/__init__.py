"""Why each blamed fault hurt.

Only this file knows which fault is meant. It turns each into spans of time with it and without, and all that
measures (`examination`, with `tails`, `sockets` and `watch`), decides (`account`) and words (`sentences`,
`clues`) sees only those.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tailfault.analysis.arrays import Span, cuts
from tailfault.analysis.conditions import History
from tailfault.analysis.diagnosis.account import account_for
from tailfault.analysis.diagnosis.aftermath import misses, recovery_s
from tailfault.analysis.diagnosis.clues import clues, place
from tailfault.analysis.diagnosis.examination import examine
from tailfault.analysis.diagnosis.sentences import explain, remedy
from tailfault.analysis.diagnosis.slowest import slowest_requests
from tailfault.analysis.diagnosis.tails import Question
from tailfault.analysis.diagnosis.watch import SERIES, Watch
from tailfault.analysis.explanations import Diagnosis
from tailfault.analysis.readings import readings_of
from tailfault.analysis.results import Attribution
from tailfault.analysis.subject import Subject
from tailfault.store.run import Run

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
    traffic = subject.traffic
    questions = [_question(row, subject, history) for row in rows]
    missed = misses(traffic, [each for each in history.manifest.objectives if each.workload == subject.name])

    def missed_in(spans: Sequence[Span]) -> int | None:
        if missed is None:
            return None
        return sum(int(np.count_nonzero(missed[cut])) for cut in cuts(traffic.due_s, spans))

    all_missed = missed_in([Span(history.manifest.warmup_s, history.horizon_s)])
    opening = Span(0, min((window.start_s for window in history.harmful_windows), default=0))
    symptoms = examine(traffic, subject.ledger, watch, questions, opening)
    for row, question, seen in zip(rows, questions, symptoms, strict=True):
        account = account_for(seen)
        own_missed = missed_in(subject.ledger.wait.charges.of(row.fault))
        yield Diagnosis(
            workload=row.workload,
            fault=row.fault,
            mechanism=account.mechanism,
            also=account.also,
            explanation=explain(seen, account) + _OVERLAPPED * _overlapped(row.fault, history),
            where=place(seen, account.mechanism),
            clues=tuple(clues(seen, account)),
            remedy=remedy(seen, account),
            recovery_s=_recovery_s(row, question, seen.wait, subject, history),
            missed_slo=own_missed,
            share_of_misses=own_missed / all_missed if own_missed is not None and all_missed else None,
            added_ms=account.added_ms if seen.time.known else None,
            parts_ms=dict(account.parts_ms),
        )


def _question(row: Attribution, subject: Subject, history: History) -> Question:
    ledger, windows = subject.ledger, history.confirmed_windows(row.fault)
    charges = ledger.failures.charges if row.endpoint == "failed" else ledger.observe(row.endpoint).charges
    quiet = charges.of(row.baseline)
    if history.manifest.mode == "switchback" or row.endpoint == "failed":
        return Question(row.endpoint, row.percentile, quiet, charges.of_windows(windows))
    # A timeline's fault may be on for a moment of a long window.
    spans = [charges.reaching(window, history.really_on(window)) for window in windows]
    return Question(row.endpoint, row.percentile, quiet, spans, by_sub_windows=True)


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
    row: Attribution, question: Question, wait: str, subject: Subject, history: History
) -> float | None:
    if history.manifest.mode != "switchback":
        return row.recovery_s
    signal = subject.ledger.observe(wait)
    afterwards = [
        Span(history.really_on(window).end_s, min(window.washout_end_s, history.horizon_s))
        for window in history.confirmed_windows(row.fault)
    ]
    return recovery_s(signal, row.percentile or 99.0, question.control, afterwards)
