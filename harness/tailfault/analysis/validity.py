"""What keeps a run from being valid, and what else a reader should know before trusting it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tailfault.analysis.measure.conditions import History
from tailfault.analysis.measure.own_lag import ROUTINE_LAG_MS
from tailfault.analysis.measure.service import fell_behind
from tailfault.analysis.measure.subject import Subject
from tailfault.analysis.model.findings import Comparison
from tailfault.analysis.model.measurements import FaultVerdict
from tailfault.analysis.model.summary import Attribution, SloResult
from tailfault.analysis.stats.arrays import counts
from tailfault.analysis.stats.power import MATERIAL_FAILED_SHARE, advised_blocks, min_blocks
from tailfault.records import CONTROL
from tailfault.store.model import Ending
from tailfault.wording import counted, duration, figure, listed, percent

_ENDINGS = {
    "completed": "ended with requests in flight",
    "interrupted": "was interrupted",
    "aborted": "was stopped by abort_if",
    "broken": "broke down",
    "killed": "was killed",
    "running": "was still running",
}


def flaws(
    subjects: Sequence[Subject],
    rows: Sequence[Attribution],
    slos: Sequence[SloResult],
    history: History,
    ending: Ending,
) -> Iterator[str]:
    """Each makes the run invalid. A service that fails with no fault comes first."""
    yield from (
        subject.stoppage.sentence for subject in subjects if subject.stoppage and not subject.holding.problem
    )
    for subject in sorted(subjects, key=lambda subject: not subject.holding.fails_unaided):
        if subject.holding.problem and not _overload_is_allowed(subject, slos, history):
            yield subject.holding.problem
    for placebo, workloads in _placebos("blamed", rows, history).items():
        yield (
            f"The placebo {placebo} was blamed on {listed(workloads)}, though it changes nothing, so no "
            "blame in this run can be trusted. Run again with another seed."
        )
    if not history.completed:
        yield _early_end(subjects, history, ending)
    yield from (subject.sending.problem for subject in subjects if subject.sending.problem)
    if history.completed and not any(len(subject.traffic.rows) for subject in subjects):
        yield "No request was sent."
    if unseen := _unseen(subjects, history):
        yield f"The log holds no request under {listed(unseen)}."
    lengths = _lengths(history)
    if lengths and all(length.planned < length.needed for length in lengths):
        best = max(lengths)
        has = counted(best.planned, "block")
        yield f"The schedule is too short to blame any fault: it has {has}, and needs at least {best.needed}."
    if history.manifest.fail_if_worse and (too_short := _too_short_to_compare(history)):
        yield too_short
    said = {subject.problem for subject in subjects}
    for contrast in history.contrasts:
        own = [row for row in rows if row.fault == contrast.condition]
        reasons = [row.reason for row in own if row.reason not in said]
        if reasons and all(row.verdict == "invalid" for row in own):
            yield f"{contrast.condition} could not be judged on any workload. {reasons[0]}"


def _too_short_to_compare(history: History) -> str | None:
    for contrast in history.comparisons:
        planned = history.planned_blocks(contrast)
        if planned < (needed := min_blocks(history.comparison_tests, history.baselines(contrast))):
            has = counted(planned, "block")
            return (
                f"The schedule is too short to test {contrast.condition}: it has {has}, and needs {needed}."
            )
    return None


def _unseen(subjects: Sequence[Subject], history: History) -> list[str]:
    """An imported run's faults in none of whose windows any request began."""
    if not history.manifest.origin:
        return []
    return [
        fault
        for fault in history.manifest.faults
        if not any(counts(each.traffic.due_s, history.spans(fault)).any() for each in subjects)
    ]


def unjudged(
    comparisons: Sequence[Comparison], subjects: Sequence[Subject], history: History
) -> Iterator[str]:
    """A flaw for each mitigation or build that was invalid on every workload, for a reason of its own."""
    said = {subject.problem for subject in subjects}
    for condition in history.variants:
        own = [row for row in comparisons if row.after.condition == condition]
        reasons = [row.reason for row in own if row.reason not in said and row.fault_verdict != "invalid"]
        if reasons and all(row.verdict == "invalid" for row in own):
            yield f"{condition} could not be judged on any workload. {reasons[0]}"


def _overload_is_allowed(subject: Subject, slos: Sequence[SloResult], history: History) -> bool:
    """With no attribution to void, a service that levels off within its SLOs did what was asked of it."""
    holding = subject.holding
    verdicts = {slo.verdict for slo in slos if slo.objective.workload == subject.name}
    return holding.overloaded and not holding.collapsing and history.is_steady and verdicts == {"pass"}


def _placebos(verdict: FaultVerdict, rows: Sequence[Attribution], history: History) -> dict[str, list[str]]:
    """The workloads on which each placebo got the verdict."""
    found: dict[str, list[str]] = {}
    for row in rows:
        if row.verdict == verdict and history.is_placebo(row.fault):
            found.setdefault(row.fault, []).append(row.workload)
    return found


def _early_end(subjects: Sequence[Subject], history: History, ending: Ending) -> str:
    when = ""
    if ending.how == "aborted":
        last_due_s = max(subject.traffic.records.due_s.max() for subject in subjects)
        on = [w.condition for w in history.harmful_windows if w.start_s <= last_due_s < w.end_s]
        when = f" during {listed(on)}" if on else ""
    why = f" ({ending.reason.rstrip('.')})" if ending.reason else ""
    judged = f"{figure(round(history.horizon_s, 1))} of its {figure(history.manifest.duration_s)} s"
    return f"The run {_ENDINGS[ending.how]}{when}{why}; {judged} are judged."


def _is_tested(history: History) -> bool:
    return history.manifest.mode == "switchback" and bool(history.contrasts)


class _Length(NamedTuple):
    """One contrast's blocks."""

    planned: int
    needed: int
    advised: int


def _lengths(history: History) -> list[_Length]:
    return [
        _Length(history.planned_blocks(contrast), min_blocks(history.tests, k), advised_blocks(k))
        for contrast in (history.contrasts if _is_tested(history) else ())
        for k in [history.baselines(contrast)]
    ]


def cautions(
    subjects: Sequence[Subject],
    rows: Sequence[Attribution],
    slos: Sequence[SloResult],
    own_lag_ms: Mapping[str, float],
    history: History,
    ending: Ending,
) -> Iterator[str]:
    if ending.leftovers:
        yield f"Clean-up is incomplete: {'; '.join(ending.leftovers).rstrip('.')}."
    if short := [each for each in _lengths(history) if each.needed <= each.planned < each.advised]:
        yield f"With {short[0].planned} blocks only a steady effect can be found; use {short[0].advised}."
    if not history.manifest.fail_if_worse and (too_short := _too_short_to_compare(history)):
        yield too_short
    if history.manifest.mode == "timeline" and rows:
        yield "A timeline shows coincidence, not cause. To find the cause, run the same faults in blocks."
    for placebo, workloads in _placebos("coincided", rows, history).items():
        yield (
            f"The placebo {placebo} coincided with a rise on {listed(workloads)}, though it changes nothing: "
            "another fault's coincidence may mean as little."
        )
    for subject in subjects:
        if _overload_is_allowed(subject, slos, history):
            yield f"{subject.name} met its SLOs, but with no fault on, {subject.holding.overload}."
        yield from _about_workload(subject, history)
    source = max(own_lag_ms, key=own_lag_ms.__getitem__, default=None)
    if source and own_lag_ms[source] > ROUTINE_LAG_MS:
        rule = "; no fault is blamed for what that could explain" if _is_tested(history) else ""
        yield f"tailfault itself ran up to {duration(own_lag_ms[source])} late ({source}){rule}."
    infos = history.manifest.workloads
    if closed := [name for name, info in infos.items() if info.closed_loop]:
        yield (
            f"The load of {listed(closed)} is closed-loop: users wait for each answer, so a slow service is "
            "sent less and its tails are understated. Compare the request rate under each condition."
        )
    if simulated := [name for name, info in infos.items() if info.simulated]:
        yield f"The server behind {listed(simulated)} was simulated: its figures describe no real service."
    if relayed := [name for name, info in infos.items() if info.relayed]:
        yield (
            f"The verdicts on {listed(relayed)} speak of the relayed path: "
            "the real server's own TCP never met the faults."
        )


def _about_workload(subject: Subject, history: History) -> Iterator[str]:
    if history.completed and not len(subject.traffic.rows):
        yield f"{subject.name} sent no request."
    ledger = subject.ledger
    if history.spans(CONTROL) and len(ledger.wait.ms) and not ledger.wait.charges.of(CONTROL):
        yield (
            f"No request of {subject.name} counts as fault-free: each was due within "
            f"{duration(1000 * ledger.wait.charges.patience_s)} of a fault, "
            "or before the service had recovered."
        )
    if (share := ledger.failures.share(CONTROL) or 0) >= MATERIAL_FAILED_SHARE and not subject.problem:
        yield f"{percent(share)} of {subject.name}'s requests failed while no fault was on."
    if not subject.holding.overloaded and (behind := fell_behind(ledger, history)):
        yield behind
