"""What people and CI systems read of a `tailfault check`: the same tables on a terminal and in Markdown."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from tailfault.features.check.budgets import NOT_MEASURED, length_of, limit_of, size_of
from tailfault.features.check.results import CheckResult, Judgement, LinkEnd, LinkMtus, PathResult, Timing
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
    in_markdown,
    in_terminal,
    verdict_text,
)
from tailfault.reports.junit import Case, Suite, junit_xml
from tailfault.reports.printing import print_document
from tailfault.reports.saving import json_text, save
from tailfault.reports.tables import markdown
from tailfault.wording import TOO_FEW, duration, percent


def print_check(console: Console, result: CheckResult) -> None:
    print_document(console, _document(result), wrap=False)


def write_check(folder: Path, result: CheckResult) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save(folder / "check.json", json_text(result, indent=1))
    save(folder / "check.md", markdown(_document(result)))
    save(folder / "junit.xml", junit_xml(_suite(result)))


def _document(result: CheckResult) -> Iterator[Block]:
    yield in_markdown(
        Heading(("Path check of ", result.name, f": {result.verdict}"), level=1),
        Paragraph(f"{_tally(result)}. Lab: {result.lab}."),
    )
    links = list(map(_link_row, result.links))
    yield Section("Links' MTUs", [Table(("Link", "One end", "Other end", ""), links, text_columns=4)])
    for path in result.paths:
        yield from _mtus(path)
        yield from _round_trips(path)
        yield _budgets(path, [each for each in result.checks if each.path == path.name])
    yield Section("Notes", [Bullets(result.notes)])
    yield in_terminal(
        BlankLine(), Paragraph(("Verdict: ", verdict_text(result.verdict), f"; {_tally(result)}"))
    )


def _suite(result: CheckResult) -> Suite:
    cases = [
        Case(
            classname=f"tailfault.path.{check.path}",
            name=f"{check.subject} ({check.budget})",
            verdict=check.verdict,
            message="" if check.verdict == "pass" else f"{check.measured}; budget: {check.budget}",
            details=[check.reason],
        )
        for check in result.checks
    ]
    cases = cases or [
        Case("tailfault.path", "a budget was judged", "inconclusive", "the scenario sets no budget")
    ]
    return Suite(f"tailfault check {result.name}", result.name, cases, result.notes, result.duration_s)


def _tally(result: CheckResult) -> str:
    return f"{sum(each.verdict == 'pass' for each in result.checks)} of {len(result.checks)} checks passed"


def _link_row(link: LinkMtus) -> list[Cell]:
    def end(place: LinkEnd | None) -> str:
        return f"{place.node} {place.interface}: {place.mtu}" if place else "unknown"

    remark = Styled("mismatch", "fail") if link.mismatch else "narrow" if link.narrow else ""
    return [link.name or "-", end(link.near), end(link.far), remark]


def _mtus(path: PathResult) -> Iterator[Block]:
    found = [(route.route, each) for route in path.routes for each in route.mtus]
    address = "" if path.address in (None, path.target) else f" ({path.address})"
    yield Heading(f"Path MTU, {path.name}{address}")
    rows = [(route, each.direction, size_of(each), limit_of(each)) for route, each in found]
    yield Table(("Path", "Direction", "MTU", "Limit"), rows, text_columns=4)
    ways = [", ".join(hop or "?" for hop in each.hops) for _, each in found[:1] if each.hops]
    yield Bullets([f"Hops: {way}" for way in ways])


def _round_trips(path: PathResult) -> Iterator[Block]:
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
    yield Heading(f"Round trips, {path.name}")
    yield Table(("Path", "Load", "p50", "p99", "Jitter", "Loss", "Probes"), rows, text_columns=7)
    yield Bullets(remarks)


def _timing_cells(timing: Timing) -> tuple[str, ...]:
    def time(ms: float | None, percentile: float) -> str:
        if ms is not None:
            return duration(ms)
        return "lost" if (timing.loss or 0) > 1 - percentile / 100 else TOO_FEW

    jitter = TOO_FEW if timing.jitter_ms is None else duration(timing.jitter_ms)
    loss = NOT_MEASURED if timing.loss is None else percent(timing.loss)
    return time(timing.p50_ms, 50), time(timing.p99_ms, 99), jitter, loss, f"{timing.sent:,}"


def _budgets(path: PathResult, checks: list[Judgement]) -> Section:
    rows = [(each.subject, each.measured, each.budget, verdict_text(each.verdict)) for each in checks]
    table = Table(("Check", "Measured", "Budget", "Verdict"), rows, text_columns=4, verdict_column=3)
    return Section(f"Budgets, {path.name}", [table, Bullets(_reasons(checks))])


def _reasons(checks: list[Judgement]) -> list[str]:
    subjects: dict[str, list[str]] = {}
    for check in checks:
        if check.reason:
            subjects.setdefault(check.reason, []).append(check.subject)
    return [
        f"{first}{f' and {len(others)} more' if others else ''}: {reason}"
        for reason, (first, *others) in subjects.items()
    ]
