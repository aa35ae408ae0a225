"""The closing view's sections on each workload, over the whole run."""

from collections.abc import Iterator

from tailfault import wording
from tailfault.analysis.model.summary import Summary
from tailfault.reports import cells, rows
from tailfault.reports.camera_rows import fleets
from tailfault.reports.printing import Printer, blank_table

MOST_CAMERAS = 3

_SHOWN_METRICS = ("latency", "ttft", "tpot", "max_gap")
_LEGEND = {
    wording.ROUGH: "~ rough: few samples lie beyond it",
    wording.TOO_FEW: "too few: not enough samples to say",
    wording.FAILED: "failed: it falls among failed requests",
}


def totals(printer: Printer, summary: Summary) -> None:
    if not summary.workloads:
        return
    imported = summary.run.origin is not None
    rate_titles = ["Rate"] if imported else ["Offered", "Sent"]
    table = blank_table(["Workload", *rate_titles, "Answered", "Requests", "Ok", "Failed"], text_columns=1)
    for name, result in summary.workloads.items():
        offered = (
            []
            if imported
            else [wording.CLOSED_LOOP if result.offered_rps is None else wording.rate(result.offered_rps)]
        )
        counts = map(wording.count, (result.scheduled, result.ok, result.failed))
        table.add_row(
            *printer.cells(
                name, *offered, *map(wording.rate, (result.achieved_rps, result.answered_rps)), *counts
            )
        )
    printer.heading("Workloads, over the whole run")
    printer.show(table)
    printer.bullets([*_failures(summary), *_rates_by_condition(summary), *_tokens(summary)])


def percentiles(printer: Printer, summary: Summary) -> None:
    table = blank_table(["Workload", "Metric", *rows.BRIEF_PERCENTILES], text_columns=2)
    figures: list[str] = []
    for name, measured, times in _percentile_rows(summary):
        table.add_row(*printer.cells(name, measured, *times))
        figures += times
    if figures:
        printer.show()
        printer.show(table)
    if used := [meaning for mark, meaning in _LEGEND.items() if any(mark in cell for cell in figures)]:
        printer.say("; ".join(used), "dim")


def cameras(printer: Printer, summary: Summary) -> None:
    for fleet in fleets(summary, MOST_CAMERAS):
        printer.heading(f"Blind spells of {fleet.workload}")
        printer.say(fleet.finding)
        if not fleet.worst:
            continue
        table = blank_table(["Camera", "Under", "Longest blind", "Began at", "Missed frames"], text_columns=2)
        for row in fleet.worst:
            spell = row.spell
            table.add_row(*printer.cells(spell.camera, spell.under, spell.length, spell.began, row.missed))
        printer.show(table)
        if fleet.left_out:
            printer.say(f"and {fleet.left_out:,} more in summary.json", "dim")
        if longest := [f"{when} {row.spell.length}" for when, row in fleet.conditions.items()]:
            printer.bullets([f"Longest by condition: {', '.join(longest)}"])


def _percentile_rows(summary: Summary) -> Iterator[tuple[str, str, list[str]]]:
    """A workload is named in its first row only."""
    for name, result in summary.workloads.items():
        for position, metric in enumerate(each for each in _SHOWN_METRICS if each in result.metrics):
            times = [rows.percentile_cell(result, metric, at) for at in rows.BRIEF_PERCENTILES]
            yield "" if position else name, wording.metric(metric), times
        for stage, each in result.stages.items():
            times = [cells.stage_percentile(each.time, at) for at in rows.BRIEF_PERCENTILES]
            yield "", f"stage {stage}", times


def _failures(summary: Summary) -> Iterator[str]:
    for name, result in summary.workloads.items():
        if kinds := wording.failure_kinds(result.outcomes):
            yield f"{name}: {kinds}"


def _rates_by_condition(summary: Summary) -> Iterator[str]:
    for name, result in summary.workloads.items():
        if result.closed_loop and len(result.conditions) > 1:
            rates = (f"{wording.rate(each.sent_rps)} in {when}" for when, each in result.conditions.items())
            yield f"{name} sent {', '.join(rates)}"


def _tokens(summary: Summary) -> Iterator[str]:
    for name, result in summary.workloads.items():
        said = []
        if result.output_tokens_per_s is not None:
            said.append(f"{wording.figure(result.output_tokens_per_s)} output tokens/s")
        if result.cached_tokens is not None and result.input_tokens:
            said.append(f"{wording.out_of(result.cached_tokens, result.input_tokens)} prompt tokens cached")
        if said:
            yield f"{name}: {'; '.join(said)}"
