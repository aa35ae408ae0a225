"""The gate's checks in words, so that the terminal, the page, Markdown and JUnit never disagree."""

from collections.abc import Callable
from typing import NamedTuple

from tailfault.analysis.gate.checks import Check, Status
from tailfault.analysis.gate.decision import Decision
from tailfault.analysis.gate.entries import ACCEPTED
from tailfault.errors import Exit
from tailfault.reports import wording

TITLES = ("Status", "Workload", "During", "Measure", "This run", "Usual", "Change", "Limit", "Runs")
TEXT_COLUMNS = 4

_STATUSES: dict[Status, tuple[str, str]] = {
    "confirmed": ("regressed", "fail"),
    "over": ("over", "inconclusive"),
    "missing": ("no data", "inconclusive"),
    "advisory_over": ("over (advisory)", "plain"),
    "advisory": ("advisory", "plain"),
    "within": ("within", "pass"),
}


class Row(NamedTuple):
    status: str
    workload: str
    condition: str
    measured: str
    value: str
    usual: str
    change: str
    limit: str
    runs: str


def writer(check: Check) -> Callable[[float | None], str]:
    return wording.share if check.metric.endpoint == "failed" else wording.duration


def row_of(check: Check) -> Row:
    metric, write = check.metric, writer(check)
    return Row(
        _STATUSES[check.status][0],
        metric.workload,
        metric.condition,
        metric.measured,
        wording.FAILED if check.censored else write(check.value),
        "" if check.usual is None else write(check.usual),
        _change(check),
        "" if check.limit is None else write(check.limit) + (" (reference)" if check.pinned else ""),
        str(check.runs),
    )


def _change(check: Check) -> str:
    if check.value is None or check.usual is None or check.censored:
        return ""
    if check.metric.endpoint == "failed":
        return wording.points(check.value - check.usual) if check.value != check.usual else ""
    return wording.change(check.value / check.usual - 1)


def check_tone(check: Check) -> str:
    """One of a run's verdicts, or `plain`."""
    return _STATUSES[check.status][1]


def tone(decision: Decision) -> str:
    if decision.ruling.outcome == "advisory":
        return "plain"
    return {Exit.PASS: "pass", Exit.FAIL: "fail"}.get(decision.exit_code, "inconclusive")


def outcome(decision: Decision) -> str:
    return wording.words(decision.ruling.outcome).replace("slo", "SLO")


def standing(decision: Decision) -> str:
    """What it was compared with, and what became of it."""
    ruling = decision.ruling
    if decision.dry_run:
        fate = "This was a dry run: the history is unchanged."
    elif ruling.outcome not in ACCEPTED:
        fate = "This run stays out of the accepted runs."
    else:
        fate = f"This run joins them{', and pins the reference' if ruling.pinned_in_turn else ''}."
    return (
        f'History: {wording.counted(decision.runs, "accepted run")} of runner class "{ruling.runner}". {fate}'
    )
