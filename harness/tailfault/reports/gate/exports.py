"""The gate's decision for CI systems and dashboards: JUnit, Markdown, CSV and OpenMetrics."""

import typing
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement

from prometheus_client.core import CollectorRegistry, GaugeMetricFamily
from prometheus_client.openmetrics.exposition import generate_latest
from prometheus_client.registry import Collector

from tailfault.analysis.gate.checks import Check
from tailfault.analysis.gate.decision import Decision
from tailfault.analysis.gate.entries import Outcome
from tailfault.errors import Exit
from tailfault.reports.gate import rows
from tailfault.reports.junit import element, finished, problem_element
from tailfault.reports.markdown import MOST_BYTES
from tailfault.reports.room import Room, fitted
from tailfault.reports.tables import csv_table, markdown_list, markdown_table, markdown_text
from tailfault.reports.wording import printable

_METRIC_FIELDS = ("workload", "condition", "endpoint", "percentile", "pooled")
_CHECK_FIELDS = ("status", "value", "censored", "usual", "limit", "pinned", "runs")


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
    said = (decision.headline, rows.standing(decision), *decision.warnings)
    SubElement(suite, "system-out").text = "\n".join(map(printable, said))
    return finished(root, suite)


def _case(check: Check, decision: Decision) -> Element:
    row, tone = rows.row_of(check), rows.check_tone(check)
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
    yield f"# Gate on {markdown_text(decision.name)}: {rows.outcome(decision)}"
    yield from map(markdown_text, (decision.headline, rows.standing(decision)))
    if checks := room.take("", decision.checks, 60, "metrics", "gate.csv"):
        yield markdown_table(rows.TITLES, map(rows.row_of, checks), rows.TEXT_COLUMNS)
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
