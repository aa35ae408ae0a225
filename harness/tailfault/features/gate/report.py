"""The gate's decision for people, CI and dashboards: the terminal, Markdown, JUnit, CSV and OpenMetrics."""

import typing
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from prometheus_client.core import CollectorRegistry, GaugeMetricFamily
from prometheus_client.openmetrics.exposition import generate_latest
from prometheus_client.registry import Collector
from rich.console import Console
from rich.table import Table

from tailfault import wording
from tailfault.errors import Exit
from tailfault.features.gate.checks import Check, Status
from tailfault.features.gate.decision import Decision
from tailfault.features.gate.entries import ACCEPTED, Outcome
from tailfault.reports.junit import element, finished, problem_element
from tailfault.reports.markdown import MOST_BYTES
from tailfault.reports.printing import STYLES, Printer, blank_table
from tailfault.reports.room import Room, fitted
from tailfault.reports.tables import csv_table, markdown_list, markdown_table, markdown_text
from tailfault.wording import printable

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

MOST_ROWS = 24

_METRIC_FIELDS = ("workload", "condition", "endpoint", "percentile", "pooled")
_CHECK_FIELDS = ("status", "value", "censored", "usual", "limit", "pinned", "runs")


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
    return partial(wording.percent, digits=3) if check.metric.endpoint == "failed" else wording.duration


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


def print_decision(console: Console, decision: Decision) -> None:
    printer = Printer(console)
    say = printer.say_unwrapped
    style = STYLES.get(tone(decision), "")
    say(f"Gate: {outcome(decision)} (exit {int(decision.exit_code)})", style)
    say(decision.headline, "bold")
    say(standing(decision))
    if decision.checks:
        printer.show()
        printer.show(_table(printer, decision))
    if len(decision.checks) > MOST_ROWS:
        say(f"The other {len(decision.checks) - MOST_ROWS:,} metrics are in gate.csv.")
    for warning in decision.warnings:
        say(f"Warning: {warning}", "yellow")


def _table(printer: Printer, decision: Decision) -> Table:
    titles = ["Status", "Workload", "During", "Measure", "This run", "Usual", "Limit"]
    table = blank_table(titles, TEXT_COLUMNS)
    for check in decision.checks[:MOST_ROWS]:
        row = row_of(check)
        cells = printer.cells(row.workload, row.condition, row.measured, row.value, row.usual, row.limit)
        table.add_row(printer.verdict(check_tone(check), row.status), *cells)
    return table


def gate_junit(decision: Decision) -> bytes:
    """It is red exactly when the exit code is not 0. A check that only advises is skipped."""
    root = element("testsuites", name=f"tailfault gate {decision.name}")
    suite = element("testsuite", name=f"{decision.name} gate")
    root.append(suite)
    whole = element("testcase", classname="tailfault.gate", name="the run passes the gate")
    if decision.exit_code != Exit.PASS:
        tag = "failure" if decision.exit_code == Exit.FAIL else "error"
        whole.append(
            problem_element(tag, decision.ruling.outcome, decision.headline, list(decision.warnings))
        )
    suite.extend([whole, *(_case(check, decision) for check in decision.checks)])
    said = (decision.headline, standing(decision), *decision.warnings)
    SubElement(suite, "system-out").text = "\n".join(map(printable, said))
    return finished(root, suite)


def _case(check: Check, decision: Decision) -> Element:
    row, tone = row_of(check), check_tone(check)
    name = f"{row.measured} during {row.condition}"
    case = element("testcase", classname=f"tailfault.gate.{row.workload}", name=name)
    finding = f"{row.status}: {row.value}; limit: {row.limit or 'none'}; runs: {row.runs}"
    if tone == "pass":
        SubElement(case, "system-out").text = finding
    elif tone == "plain" or decision.exit_code == Exit.PASS:
        case.append(element("skipped", message=finding))
    else:
        case.append(problem_element("failure" if tone == "fail" else "error", check.status, finding, []))
    return case


def gate_markdown(decision: Decision) -> str:
    return fitted(lambda room: "\n\n".join(_blocks(decision, room)) + "\n", MOST_BYTES)


def _blocks(decision: Decision, room: Room) -> Iterator[str]:
    yield f"# Gate on {markdown_text(decision.name)}: {outcome(decision)}"
    yield from map(markdown_text, (decision.headline, standing(decision)))
    if checks := room.take("", decision.checks, 60, "metrics", "gate.csv"):
        yield markdown_table(TITLES, map(row_of, checks), TEXT_COLUMNS)
    if warnings := room.take("", decision.warnings, 20, "warnings", "gate.json"):
        yield from ("## Warnings", markdown_list(warnings))
    yield from map(markdown_text, room.left_out[""])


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
