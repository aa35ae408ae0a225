"""The gate's decision for people, CI and dashboards: the terminal, Markdown, JUnit, CSV and OpenMetrics."""

import typing
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from prometheus_client.core import CollectorRegistry, GaugeMetricFamily
from prometheus_client.openmetrics.exposition import generate_latest
from prometheus_client.registry import Collector
from rich.console import Console

from tailfault import wording
from tailfault.analysis.model.measurements import Verdict
from tailfault.errors import Exit
from tailfault.features.gate.checks import Check, Status
from tailfault.features.gate.decision import Decision
from tailfault.features.gate.entries import ACCEPTED, Outcome
from tailfault.reports.allowance import MOST_MARKDOWN_BYTES, Allowance, fitted
from tailfault.reports.document import (
    BlankLine,
    Block,
    Bullets,
    Cell,
    Heading,
    Paragraph,
    Section,
    Styled,
    Table,
    bold,
)
from tailfault.reports.junit import Case, Suite, junit_xml
from tailfault.reports.printing import print_document
from tailfault.reports.tables import csv_table, markdown
from tailfault.wording import printable

Tone = Verdict | Literal["plain"]

TITLES = ("Status", "Workload", "During", "Measure", "This run", "Usual", "Change", "Limit", "Runs")
TEXT_COLUMNS = 4
MOST_ROWS = 24

_TERMINAL_TITLES = ("Status", "Workload", "During", "Measure", "This run", "Usual", "Limit")
_BY_EXIT_CODE: dict[Exit, Verdict] = {Exit.PASS: "pass", Exit.FAIL: "fail"}
_STATUSES: dict[Status, tuple[str, Tone]] = {
    "confirmed": ("regressed", "fail"),
    "over": ("over", "inconclusive"),
    "missing": ("no data", "inconclusive"),
    "advisory_over": ("over (advisory)", "plain"),
    "advisory": ("advisory", "plain"),
    "within": ("within", "pass"),
}
_METRIC_FIELDS = ("workload", "condition", "endpoint", "percentile", "pooled")
_CHECK_FIELDS = ("status", "value", "censored", "usual", "limit", "pinned", "runs")


class MetricRow(NamedTuple):
    status: str
    workload: str
    condition: str
    measured: str
    value: str
    usual: str
    change: str
    limit: str
    runs: str


def figure_writer(check: Check) -> Callable[[float | None], str]:
    return partial(wording.percent, digits=3) if check.metric.endpoint == "failed" else wording.duration


def row_of(check: Check) -> MetricRow:
    metric, write = check.metric, figure_writer(check)
    return MetricRow(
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


def check_tone(check: Check) -> Tone:
    return _STATUSES[check.status][1]


def tone(decision: Decision) -> Tone:
    return "plain" if decision.ruling.outcome == "advisory" else _verdict(decision)


def _verdict(decision: Decision) -> Verdict:
    return _BY_EXIT_CODE.get(decision.exit_code, "inconclusive")


def outcome(decision: Decision) -> str:
    return wording.words(decision.ruling.outcome).replace("slo", "SLO")


def history_in_words(decision: Decision) -> str:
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


def print_decision(console: Console, decision: Decision) -> None:
    print_document(console, _for_a_terminal(decision), wrap=False)


def _for_a_terminal(decision: Decision) -> Iterator[Block]:
    yield Paragraph(Styled(f"Gate: {outcome(decision)} (exit {int(decision.exit_code)})", tone(decision)))
    yield from (Paragraph(bold(decision.headline)), Paragraph(history_in_words(decision)))
    if rows := list(map(_terminal_cells, decision.checks[:MOST_ROWS])):
        yield from (BlankLine(), Table(_TERMINAL_TITLES, rows, TEXT_COLUMNS))
    if len(decision.checks) > MOST_ROWS:
        yield Paragraph(f"The other {len(decision.checks) - MOST_ROWS:,} metrics are in gate.csv.")
    yield from (Paragraph(Styled(f"Warning: {warning}", "warning")) for warning in decision.warnings)


def _terminal_cells(check: Check) -> list[Cell]:
    row = row_of(check)
    status = Styled(row.status, check_tone(check))
    return [status, row.workload, row.condition, row.measured, row.value, row.usual, row.limit]


def gate_markdown(decision: Decision) -> str:
    return fitted(lambda allowance: markdown(_write_up(decision, allowance)), MOST_MARKDOWN_BYTES)


def _write_up(decision: Decision, allowance: Allowance) -> Iterator[Block]:
    yield Heading(("Gate on ", decision.name, f": {outcome(decision)}"), level=1)
    yield from (Paragraph(decision.headline), Paragraph(history_in_words(decision)))
    checks = allowance.take("", decision.checks, 60, "metrics", "gate.csv")
    yield Table(TITLES, list(map(row_of, checks)), TEXT_COLUMNS)
    yield Section("Warnings", [Bullets(allowance.take("", decision.warnings, 20, "warnings", "gate.json"))])
    yield from map(Paragraph, allowance.left_out[""])


def gate_junit(decision: Decision) -> bytes:
    """It is red exactly when the exit code is not 0. A check that only advises is skipped."""
    verdict = _verdict(decision)
    message = "" if verdict == "pass" else decision.headline
    whole = Case(
        "tailfault.gate",
        "the run passes the gate",
        verdict,
        message,
        decision.warnings,
        decision.ruling.outcome,
    )
    cases = [whole, *(_case(check, decision) for check in decision.checks)]
    output = [decision.headline, history_in_words(decision), *decision.warnings]
    return junit_xml(Suite(f"tailfault gate {decision.name}", f"{decision.name} gate", cases, output))


def _case(check: Check, decision: Decision) -> Case:
    row, tone = row_of(check), check_tone(check)
    excused = tone != "pass" and decision.exit_code == Exit.PASS
    return Case(
        classname=f"tailfault.gate.{row.workload}",
        name=f"{row.measured} during {row.condition}",
        verdict="skipped" if tone == "plain" or excused else tone,
        message=f"{row.status}: {row.value}; limit: {row.limit or 'none'}; runs: {row.runs}",
        kind=check.status,
    )


def gate_csv(decision: Decision) -> str:
    cells = (
        [
            *(getattr(each.metric, key) for key in _METRIC_FIELDS),
            *(getattr(each, key) for key in _CHECK_FIELDS),
        ]
        for each in decision.checks
    )
    return csv_table([*_METRIC_FIELDS, *_CHECK_FIELDS], cells)


def gate_openmetrics(decision: Decision) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Gauges(decision))
    text: bytes = generate_latest(registry)  # type: ignore[no-untyped-call]
    return text


class _Gauges(Collector):
    """No data is no sample, and a time among failures is +Inf."""

    def __init__(self, decision: Decision) -> None:
        self._decision = decision
        self._families: dict[str, GaugeMetricFamily] = {}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        decision, self._families = self._decision, {}
        self._add("exit_code", "The gate's exit code.", int(decision.exit_code))
        self._add("history_runs", "The accepted runs that this one was compared with.", decision.runs)
        for outcome in typing.get_args(Outcome):
            self._add(
                "outcome", "1 for the gate's ruling.", outcome == decision.ruling.outcome, outcome=outcome
            )
        for check in decision.checks:
            self._add_check(check)
        yield from self._families.values()

    def _add_check(self, check: Check) -> None:
        metric = check.metric
        labels = {"workload": metric.workload, "condition": metric.condition, "endpoint": metric.endpoint}
        labels["percentile"] = f"{metric.percentile:g}" if metric.percentile else ""
        name, unit, scale = (
            ("failed", "ratio", 1) if metric.endpoint == "failed" else ("time", "seconds", 1e3)
        )
        figures = (
            ("", "This run's figure.", float("inf") if check.censored else check.value),
            ("_usual", "The mean of the runs that set the limit.", check.usual),
            ("_limit", "The most that passes.", check.limit),
        )
        for suffix, about, figure in figures:
            if figure is not None:
                self._add(f"{name}{suffix}_{unit}", about, figure / scale, unit, **labels)
        if check.value is not None and check.limit is not None:
            over = check.status in ("confirmed", "over", "advisory_over")
            self._add("over_limit", "1 if the figure is over its limit.", over, "", **labels)

    def _add(self, name: str, about: str, value: float, unit: str = "", /, **labels: str) -> None:
        name = f"tailfault_gate_{name}"
        labels = {"scenario": self._decision.name, "runner": self._decision.ruling.runner or "", **labels}
        family = self._families.setdefault(name, GaugeMetricFamily(name, about, unit=unit))
        family.add_sample(name, {key: printable(text) for key, text in labels.items()}, float(value))
