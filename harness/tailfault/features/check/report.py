"""What people and CI systems read of a `tailfault check`: the same tables on a terminal and in Markdown."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import SubElement

from rich.console import Console
from rich.text import Text

from tailfault.features.check.budgets import NOT_MEASURED, length_of, limit_of, size_of
from tailfault.features.check.results import CheckResult, Judgement, LinkEnd, LinkMtus, PathResult, Timing
from tailfault.reports.junit import element, finished, problem_element
from tailfault.reports.printing import Printer, blank_table
from tailfault.reports.saving import json_text, save
from tailfault.reports.tables import markdown_list, markdown_table, markdown_text
from tailfault.wording import TOO_FEW, duration, percent, printable


class _Section(NamedTuple):
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]
    remarks: list[str]


def print_check(console: Console, result: CheckResult) -> None:
    printer = Printer(console)
    for section in _sections(result):
        printer.heading(section.title)
        if section.rows:
            table = blank_table(section.columns, text_columns=len(section.columns))
            for row in section.rows:
                table.add_row(*printer.cells(*row[:-1]), printer.verdict(row[-1]))
            printer.show(table)
        for remark in section.remarks:
            printer.say_unwrapped(f"- {remark}")
    printer.show(Text.assemble("\nVerdict: ", printer.verdict(result.verdict), f"; {_tally(result)}"))


def write_check(folder: Path, result: CheckResult) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save(folder / "check.json", json_text(result, indent=1))
    save(folder / "check.md", "\n\n".join(_markdown(result)) + "\n")
    save(folder / "junit.xml", _junit(result))


def _markdown(result: CheckResult) -> Iterator[str]:
    yield f"# Path check of {markdown_text(result.name)}: {result.verdict}"
    yield markdown_text(f"{_tally(result)}. Lab: {result.lab}.")
    for section in _sections(result):
        yield f"## {markdown_text(section.title)}"
        if section.rows:
            yield markdown_table(section.columns, section.rows, len(section.columns))
        if section.remarks:
            yield markdown_list(section.remarks)


def _junit(result: CheckResult) -> bytes:
    """CI systems show a skipped case as green, so whatever could not be decided is an error."""
    root = element("testsuites", name=f"tailfault check {result.name}")
    suite = element("testsuite", name=result.name, time=f"{result.duration_s:.3f}")
    root.append(suite)
    for check in result.checks:
        name = f"{check.subject} ({check.budget})"
        case = element("testcase", classname=f"tailfault.path.{check.path}", name=name)
        if check.verdict != "pass":
            tag = "failure" if check.verdict == "fail" else "error"
            message = f"{check.measured}; budget: {check.budget}"
            case.append(problem_element(tag, check.verdict, message, [check.reason]))
        suite.append(case)
    if not result.checks:
        case = SubElement(suite, "testcase", classname="tailfault.path", name="a budget was judged")
        case.append(problem_element("error", "inconclusive", "the scenario sets no budget", []))
    SubElement(suite, "system-out").text = "\n".join(map(printable, result.notes))
    return finished(root, suite)


def _tally(result: CheckResult) -> str:
    return f"{sum(each.verdict == 'pass' for each in result.checks)} of {len(result.checks)} checks passed"


def _sections(result: CheckResult) -> Iterator[_Section]:
    if result.links:
        yield _Section(
            "Links' MTUs",
            ("Link", "One end", "Other end", ""),
            [_link_row(each) for each in result.links],
            [],
        )
    for path in result.paths:
        yield _mtu_section(path)
        yield _timing_section(path)
        if checks := [each for each in result.checks if each.path == path.name]:
            rows: list[tuple[str, ...]] = [
                (each.subject, each.measured, each.budget, each.verdict) for each in checks
            ]
            yield _Section(
                f"Budgets, {path.name}", ("Check", "Measured", "Budget", "Verdict"), rows, _reasons(checks)
            )
    if result.notes:
        yield _Section("Notes", (), [], list(result.notes))


def _link_row(link: LinkMtus) -> tuple[str, ...]:
    def end(place: LinkEnd | None) -> str:
        return f"{place.node} {place.interface}: {place.mtu}" if place else "unknown"

    remark = "mismatch" if link.mismatch else "narrow" if link.narrow else ""
    return link.name or "-", end(link.near), end(link.far), remark


def _mtu_section(path: PathResult) -> _Section:
    found = [(route.route, each) for route in path.routes for each in route.mtus]
    rows: list[tuple[str, ...]] = [
        (route, each.direction, size_of(each), limit_of(each)) for route, each in found
    ]
    ways = [", ".join(hop or "?" for hop in each.hops) for _, each in found[:1] if each.hops]
    title = f"Path MTU, {path.name}" + (
        f" ({path.address})" if path.address not in (None, path.target) else ""
    )
    return _Section(title, ("Path", "Direction", "MTU", "Limit"), rows, [f"Hops: {way}" for way in ways])


def _timing_section(path: PathResult) -> _Section:
    found = [(route.route, each) for route in path.routes for each in route.timings]
    rows = [(route, each.load, *_timing_cells(each)) for route, each in found if each.sent]
    problems: dict[str, list[str]] = {}
    for route, each in found:
        if each.problem:
            problem = each.problem if each.sent else f"{NOT_MEASURED}: {each.problem}"
            problems.setdefault(problem, []).append(f"{route} {each.load}")
    remarks = [f"{', '.join(parts)}: {problem}" for problem, parts in problems.items()]
    if path.outage:
        remarks.append(
            ": ".join(filter(None, ("Outage of a switch", length_of(path.outage), path.outage.problem)))
        )
    return _Section(
        f"Round trips, {path.name}", ("Path", "Load", "p50", "p99", "Jitter", "Loss", "Probes"), rows, remarks
    )


def _timing_cells(timing: Timing) -> tuple[str, ...]:
    def time(ms: float | None, percentile: float) -> str:
        if ms is not None:
            return duration(ms)
        return "lost" if (timing.loss or 0) > 1 - percentile / 100 else TOO_FEW

    jitter = TOO_FEW if timing.jitter_ms is None else duration(timing.jitter_ms)
    loss = NOT_MEASURED if timing.loss is None else percent(timing.loss)
    return time(timing.p50_ms, 50), time(timing.p99_ms, 99), jitter, loss, f"{timing.sent:,}"


def _reasons(checks: list[Judgement]) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for check in checks:
        if check.reason:
            subjects.setdefault(check.reason, []).append(check.subject)
    return [
        f"{first}{f' and {len(others)} more' if others else ''}: {reason}"
        for reason, (first, *others) in subjects.items()
    ]
