"""What keeps a run from being valid, and what else a reader should know before trusting it."""

from collections.abc import Iterator, Mapping, Sequence

from tailfault.analysis.arrays import counts
from tailfault.analysis.conditions import History
from tailfault.analysis.generator import ROUTINE_LAG_MS
from tailfault.analysis.power import ADVISED_BLOCKS, MATERIAL_FAILED_SHARE, min_blocks
from tailfault.analysis.results import Attribution
from tailfault.analysis.subject import Subject
from tailfault.analysis.wording import counted, duration, figure, listed, percent
from tailfault.records import CONTROL
from tailfault.store.model import Ending

_ENDINGS = {
    "completed": "ended with requests in flight",
    "interrupted": "was interrupted",
    "aborted": "was stopped by abort_if",
    "broken": "broke down",
    "killed": "was killed",
}


def flaws(
    subjects: Sequence[Subject], rows: Sequence[Attribution], history: History, ending: Ending
) -> Iterator[str]:
    """Each makes the run invalid. An overload with no fault comes first."""
    by_overload = sorted(subjects, key=lambda subject: not subject.holding.overloaded)
    yield from (subject.holding.problem for subject in by_overload if subject.holding.problem)
    if not history.completed:
        why = f" ({ending.reason.rstrip('.')})" if ending.reason else ""
        judged = f"{figure(round(history.horizon_s, 1))} of its {figure(history.manifest.duration_s)} s"
        yield f"The run {_ENDINGS[ending.how]}{why}; {judged} are judged."
    yield from (subject.sending.problem for subject in subjects if subject.sending.problem)
    if history.completed and not any(len(subject.traffic.rows) for subject in subjects):
        yield "No request was sent."
    needed = min_blocks(history.tests)
    if _is_tested(history) and history.planned_blocks < needed:
        has = counted(history.planned_blocks, "block")
        yield f"The schedule is too short to blame any fault: it has {has}, and needs at least {needed}."
    said = {subject.problem for subject in subjects}
    for contrast in history.contrasts:
        own = [row for row in rows if row.fault == contrast.condition]
        reasons = [row.reason for row in own if row.reason not in said]
        if reasons and all(row.verdict == "invalid" for row in own):
            yield f"{contrast.condition} could not be judged on any workload. {reasons[0]}"


def _is_tested(history: History) -> bool:
    return history.manifest.mode == "switchback" and bool(history.contrasts)


def cautions(
    subjects: Sequence[Subject],
    rows: Sequence[Attribution],
    own_lag_ms: Mapping[str, float],
    history: History,
    ending: Ending,
) -> Iterator[str]:
    if ending.leftovers:
        yield f"Clean-up is incomplete: {'; '.join(ending.leftovers).rstrip('.')}."
    if _is_tested(history) and min_blocks(history.tests) <= history.planned_blocks < ADVISED_BLOCKS:
        yield f"With {history.planned_blocks} blocks only a steady effect can be found; use {ADVISED_BLOCKS}."
    if history.manifest.mode == "timeline" and rows:
        yield "A timeline shows coincidence, not cause. To find the cause, run the same faults in blocks."
    for subject in subjects:
        yield from _about_workload(subject, history)
    if thin := sorted({row.workload for row in rows if row.worst_request}):
        yield f"Windows held few requests of {listed(thin)}, so a window's percentile is its worst request."
    source = max(own_lag_ms, key=own_lag_ms.__getitem__, default=None)
    if source and own_lag_ms[source] > ROUTINE_LAG_MS:
        rule = "; blocks in which that could explain the result are void" if _is_tested(history) else ""
        yield f"tailfault itself ran up to {duration(own_lag_ms[source])} late ({source}){rule}."
    infos = history.manifest.workloads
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
    if subject.crossing_ms:
        yield (
            f"A stream of {subject.name} lasts about {duration(subject.crossing_ms)} and crosses windows, so "
            "its percentiles and SLOs under one condition, control too, include the others' faults."
        )
    controls = history.spans(CONTROL)
    failed, due = (
        counts(at_s, controls).sum() for at_s in (subject.signals.failed_at_s, subject.signals.due_s)
    )
    if due and failed >= MATERIAL_FAILED_SHARE * due and not subject.problem:
        yield f"{percent(min(1, failed / due))} of {subject.name}'s requests failed while no fault was on."
