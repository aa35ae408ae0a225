"""The closing view's sections on what each fault, mitigation and build did."""

from collections.abc import Sequence

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tailfault import wording
from tailfault.analysis.model.summary import Summary
from tailfault.reports import rows
from tailfault.reports.comparison_rows import comparison_sections, remarks
from tailfault.reports.findings import findings
from tailfault.reports.pattern_rows import pair_rows
from tailfault.reports.printing import STYLES, Printer, blank_table
from tailfault.reports.stage_rows import PipelineRow, pipeline_rows

ONE_LINE_ROWS_FROM_COLUMNS = 132


def ranking(printer: Printer, summary: Summary) -> None:
    ranked = rows.fault_rows(summary)
    if not ranked:
        return
    printer.heading(rows.RANKING)
    lay_out = _one_line_rows if printer.width >= ONE_LINE_ROWS_FROM_COLUMNS else _two_line_rows
    printer.show(lay_out(printer, ranked))
    printer.say(rows.TYPICAL_EXPLAINED, "dim")
    printer.bullets(rows.reasons(ranked))


def diagnoses(printer: Printer, summary: Summary) -> None:
    explained = [finding for finding in findings(summary) if finding.lead.diagnosis]
    if explained:
        printer.heading("Why")
    for finding in explained:
        lead = finding.lead
        others = f" Also: {', '.join(finding.other_causes)}." if finding.other_causes else ""
        printer.bullets([f"{finding.fault} on {lead.row.workload}: {lead.told(lead.gist)}{others}"])


def comparisons(printer: Printer, summary: Summary) -> None:
    titles = ["Condition\n workload", "Verdict\n endpoint", "With it\nvs without", "Change\n95% interval"]
    for title, compared in comparison_sections(summary).items():
        table = blank_table(titles, text_columns=2)
        for row in compared:
            result = row.result
            table.add_row(
                _subject(printer, result.after.condition, result.workload),
                _stacked(printer.verdict(result.verdict, row.verdict), f" {row.endpoint}"),
                _stacked(row.after, f"vs {row.before}"),
                _stacked(row.effect, row.interval),
            )
        printer.heading(title)
        printer.show(table)
        printer.bullets(remarks(compared))


def pairs(printer: Printer, summary: Summary) -> None:
    if summary.pairs:
        printer.heading("Faults together")
        printer.bullets(row.sentence for row in pair_rows(summary))


def pipelines(printer: Printer, summary: Summary) -> None:
    if summary.pipelines:
        printer.heading("Pipeline stages")
    for row in pipeline_rows(summary):
        effect = row.result
        printer.bullets([f"{effect.fault} on {effect.workload}: {effect.reason}{_amplification(row)}"])
        if row.harmed:
            printer.show(Padding(_stage_table(printer, row), (0, 0, 1, 2), expand=False))


def _one_line_rows(printer: Printer, ranked: Sequence[rows.FaultRow]) -> Table:
    table = blank_table(rows.RANKING_COLUMNS, text_columns=4)
    for row in ranked:
        fault, workload, verdict, *figures = row.cells
        names = printer.text(fault, "bold"), printer.text(workload)
        table.add_row(*names, printer.verdict(row.result.verdict, verdict), *printer.cells(*figures))
    return table


def _two_line_rows(printer: Printer, ranked: Sequence[rows.FaultRow]) -> Table:
    titles = ["Fault\n workload", "Verdict\n endpoint", "Under fault\nvs control", "Effect\n95% interval"]
    table = blank_table([*titles, "Failed\n"], text_columns=2)
    for row in ranked:
        figures = row.figures
        table.add_row(
            _subject(printer, row.result.fault, row.workload),
            _stacked(printer.verdict(row.result.verdict, row.verdict), f" {figures.endpoint}"),
            _stacked(figures.faulted, f"vs {figures.control}"),
            _stacked(figures.effect, figures.interval),
            Text(row.failed),
        )
    return table


def _subject(printer: Printer, condition: str, workload: str) -> Text:
    return Text.assemble(printer.text(condition, "bold"), "\n ", printer.text(workload))


def _stacked(upper: Text | str, lower: str) -> Text:
    """For our own words and figures, never a name."""
    return Text.assemble(upper, (f"\n{lower}", "dim"))


def _stage_table(printer: Printer, row: PipelineRow) -> Table:
    added = [f"{name} added" for name in row.percentiles]
    table = blank_table(["Stage", "Verdict", *added, "Retries", "Failed", "Met"], text_columns=2)
    for stage in row.stages:
        verdict = Text(stage.verdict, STYLES["blamed"] if stage.harmed else "dim")
        cells = [*(each.added_alone for each in stage.times), stage.retries[1], stage.failed[1], stage.met]
        table.add_row(printer.text(stage.name), verdict, *printer.cells(*cells))
    table.add_row(*printer.cells(row.whole, "", *(each.added_alone for each in row.whole_times)))
    return table


def _amplification(row: PipelineRow) -> str:
    if not row.factors:
        return ""
    factors = ", ".join(
        f"{name} {factor}" + (f" ({interval})" if interval else "")
        for name, (factor, interval) in row.factors.items()
    )
    return f" Amplification of its {wording.duration(row.result.injected_ms)}: {factors}."
