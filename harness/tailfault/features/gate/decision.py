"""The gate's ruling on one run, as a pure function of its summary and the history."""

import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tailfault.analysis.model.measurements import ResultModel
from tailfault.analysis.model.summary import Summary
from tailfault.errors import BadInput, Exit
from tailfault.features.gate.checks import FEWEST_RUNS, MOST_RUNS, Check, Status, check_all
from tailfault.features.gate.entries import ACCEPTED, Entry, Outcome, Ruling, comparable, with_like_windows
from tailfault.features.gate.metrics import Metric
from tailfault.records import CONTROL
from tailfault.wording import counted, duration, duration_or_failure, listed, percent

USUAL_RUNNER = "default"

_DIFFERENCES_SHOWN = 12
_EXITS: dict[Outcome, Exit] = dict.fromkeys(ACCEPTED, Exit.PASS) | {
    "regressed": Exit.FAIL,
    "slo_failed": Exit.FAIL,
}


class Decision(ResultModel):
    """`gate.json`."""

    format: int = 1
    id: str
    name: str
    started_at: str
    exit_code: Exit
    headline: str
    ruling: Ruling
    runs: int
    """The accepted runs that it was compared with."""
    checks: tuple[Check, ...]
    """The worst first."""
    warnings: tuple[str, ...] = ()
    dry_run: bool = False


@dataclass(frozen=True)
class Gated:
    decision: Decision
    entry: Entry
    """What the history should now hold of this run."""
    earlier: tuple[Entry, ...]
    """The other runs of its scenario and runner class, accepted or not, in order of time."""


def decide(
    summary: Summary,
    history: Sequence[Entry],
    runner: str | None = None,
    *,
    accept: bool = False,
    pin: bool = False,
    damaged: int = 0,
) -> Gated:
    """Raises BadInput if the history is of another scenario, unless the change is to be accepted.

    `damaged` counts the files that the gate wrote into the history and can no longer read.
    """
    run = Entry.of(summary, runner)
    runner = run.ruling.runner or USUAL_RUNNER
    own = (entry.ruling for entry in history if entry.is_same_run(run) and entry.ruling.runner == runner)
    before = next((ruling for ruling in own if ruling.turn), None)
    next_turn = 1 + max((max(each.ruling.turn, each.ruling.pinned_in_turn) for each in history), default=0)
    was_accepted = before is not None and before.outcome == "accepted"
    # A run that is gated again meets the history that it met the first time.
    turn = before.turn if before and (was_accepted or not accept) else next_turn
    accept = accept or was_accepted
    others = [entry for entry in history if not entry.is_same_run(run) and entry.ruling.turn < turn]
    alike = [entry for entry in others if not run.likeness.differences(entry.likeness)]
    if not accept:
        _require_same_scenario(run, others, alike)
    peers = sorted((each for each in alike if each.ruling.runner in (None, runner)), key=lambda e: e.place)
    compared, *earlier = comparable([run, *_without_later_copies(run, peers)])
    earlier = [with_like_windows(entry, run) for entry in earlier]
    accepted = [entry for entry in earlier if entry.accepted]

    checks = check_all(compared, earlier) if summary.valid else []
    checks.sort(key=lambda check: typing.get_args(Status).index(check.status))
    outcome = _outcome(run.ruling.outcome, checks, accept)
    loss = _loss(accepted, damaged) if outcome == "advisory" else None
    outcome = "inconclusive" if loss else outcome
    pinned_in_turn = before.pinned_in_turn if before else 0
    if pin and not (pinned_in_turn and pinned_in_turn == max(e.ruling.pinned_in_turn for e in history)):
        pinned_in_turn = next_turn
    ruling = Ruling(
        outcome=outcome,
        runner=runner,
        turn=turn,
        over=tuple(check.metric for check in checks if check.status in ("confirmed", "over")),
        restarts=tuple(_changed(checks)) if outcome == "accepted" else (),
        pinned_in_turn=pinned_in_turn if outcome in ACCEPTED else 0,
    )
    runs = min(len(accepted), MOST_RUNS)
    decision = Decision(
        id=run.id,
        name=run.name,
        started_at=run.started_at,
        exit_code=Exit.ENVIRONMENT if summary.ending.leftovers else _EXITS.get(outcome, Exit.INCONCLUSIVE),
        headline=f"Part of the history is lost: {loss}" if loss else _headline(ruling, checks, runs, summary),
        ruling=ruling,
        runs=runs,
        checks=tuple(checks),
        warnings=(*_left_out(others, alike, peers), *_not_done(outcome, accept, pin)),
    )
    return Gated(decision, run.ruled(ruling), tuple(earlier))


def _require_same_scenario(run: Entry, others: Sequence[Entry], alike: Sequence[Entry]) -> None:
    latest = max((entry for entry in others if entry.accepted), key=lambda entry: entry.place, default=None)
    if latest is None or any(entry.accepted for entry in alike):
        return
    differences = run.likeness.differences(latest.likeness)
    lines = differences[:_DIFFERENCES_SHOWN]
    if len(differences) > len(lines):
        lines.append(f"and {len(differences) - len(lines)} more")
    raise BadInput(
        "\n  ".join(["this run is of a different scenario than the history:", *lines])
        + "\nGive it a history folder of its own, or pass --accept to start this one afresh."
    )


def _without_later_copies(run: Entry, entries: list[Entry]) -> list[Entry]:
    """A later run that no gate has judged may have the same regression, and would widen the limit past it.

    They stay where the gate could only advise without them.
    """
    kept = [entry for entry in entries if entry.ruling.turn or entry.place[0] <= run.place[0]]
    return kept if sum(entry.accepted for entry in kept) >= FEWEST_RUNS else entries


def _loss(accepted: Sequence[Entry], damaged: int) -> str | None:
    """Why a history that is too short to gate with was once longer, if it was."""
    if len(accepted) >= FEWEST_RUNS:
        return None
    if damaged:
        return f"{counted(damaged, 'file')} of it can't be read. Restore or delete what the warnings name."
    latest = max(accepted, key=lambda entry: entry.ruling.turn, default=None)
    if latest and latest.ruling.turn and latest.ruling.outcome == "pass":
        return (
            f"it had {FEWEST_RUNS} accepted runs or more, and now has {len(accepted)}. "
            "Restore it, or pass --accept to go on with what is left."
        )
    return None


def _outcome(own: Outcome, checks: Sequence[Check], accept: bool) -> Outcome:
    statuses = {check.status for check in checks}
    if own in ("slo_failed", "invalid"):
        return own
    if accept and own == "pass" and checks:
        return "accepted"
    if "confirmed" in statuses:
        return "regressed"
    if "over" in statuses:
        return "unconfirmed"
    if own == "inconclusive" or "missing" in statuses or not checks:
        return "inconclusive"
    return "pass" if "within" in statuses else "advisory"


def _changed(checks: Sequence[Check]) -> Iterator[Metric]:
    """With what a change to them has moved as well, though perhaps by less than a wider limit can show."""
    moved = {
        check.metric.quantity
        for check in checks
        if check.improved or check.status in ("confirmed", "over", "advisory_over")
    }
    for metric in (check.metric for check in checks):
        if metric.quantity in moved or (metric.workload, CONTROL, metric.endpoint) in moved:
            yield metric


def _headline(ruling: Ruling, checks: Sequence[Check], runs: int, summary: Summary) -> str:
    alike = [check for check in checks if check.status == checks[0].status]
    match ruling.outcome:
        case "slo_failed":
            return f"The run failed by itself. {summary.headline}"
        case "invalid" if summary.ending.leftovers:
            return "The run's clean-up is incomplete; run `tailfault recover`."
        case "invalid":
            return f"The run is not valid, so it was not compared. {summary.headline}"
        case "regressed":
            return f"A regression is confirmed by a rerun: {_breach(alike)}"
        case "unconfirmed":
            return f"Over the limit, but not yet confirmed: {_breach(alike)} Run it again, and gate that run."
        case "inconclusive" if alike and alike[0].status == "missing":
            return f"This run has no {alike[0].metric.name}, which every recent run measured."
        case "inconclusive":
            return f"The run is inconclusive by itself. {summary.headline}"
        case "accepted":
            afresh = len(ruling.restarts) if runs else len(checks)
            return (
                f"Accepted as a deliberate change. The history starts afresh for {counted(afresh, 'metric')}."
            )
        case "advisory":
            known = max(check.runs for check in checks)
            over = f" Even so, {_breach(alike)}" if alike[0].status == "advisory_over" else ""
            return f"Advisory only: the gate needs {FEWEST_RUNS} accepted runs, and has {known}.{over}"
    within = sum(check.status == "within" for check in checks)
    rest = f" Too few of them measured the other {len(checks) - within}." if within < len(checks) else ""
    return f"No regression: {within} of {len(checks)} metrics are within the limits of {runs} runs.{rest}"


def _breach(checks: Sequence[Check]) -> str:
    worst = max(checks, key=lambda check: (check.value or 0) / (check.limit or 1))
    write = percent if worst.metric.endpoint == "failed" else duration
    value = duration_or_failure(None) if worst.censored else write(worst.value or 0, 3)
    usual = f"{'the reference runs had' if worst.pinned else 'usually'} {write(worst.usual or 0, 3)}"
    more = f" The same goes for {counted(len(checks) - 1, 'other metric')}." if len(checks) > 1 else ""
    limit = write(worst.limit or 0, 3)
    return f"the {worst.metric.name} is {value}, against a limit of {limit} ({usual}).{more}"


def _left_out(others: Sequence[Entry], alike: Sequence[Entry], earlier: Sequence[Entry]) -> Iterator[str]:
    """Said only while it could be why the history is short."""
    if sum(entry.accepted for entry in earlier) >= MOST_RUNS:
        return
    if len(others) > len(alike):
        yield f"Left out: {counted(len(others) - len(alike), 'run')} of another scenario."
    if len(alike) > len(earlier):
        classes = {each.ruling.runner or "" for each in alike} - {each.ruling.runner for each in earlier}
        count = counted(len(alike) - len(earlier), "run")
        yield f"Left out: {count} of another runner class ({listed(sorted(classes - {''}))}); see --runner."
    if unfit := [entry.ruling.outcome for entry in earlier if not (entry.accepted or entry.ruling.turn)]:
        count = counted(len(unfit), "copied run")
        yield f"Left out: {count} that did not pass ({listed(sorted(set(unfit)))})."


def _not_done(outcome: Outcome, accept: bool, pin: bool) -> Iterator[str]:
    if accept and outcome != "accepted":
        yield "--accept did nothing: only a run that passed by itself can be accepted."
    if pin and outcome not in ACCEPTED:
        yield "--pin did nothing: only a run that passes the gate, or is accepted, can be pinned."
