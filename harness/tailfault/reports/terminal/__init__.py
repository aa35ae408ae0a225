"""The closing view of a run. It fits 80 columns, and loses nothing without colour."""

from collections import defaultdict

from rich.console import Console
from rich.text import Text

from tailfault import wording
from tailfault.analysis.model.summary import Summary
from tailfault.reports import replay_rows, rows
from tailfault.reports.printing import Printer, blank_table
from tailfault.reports.terminal import faults, workloads


def print_summary(console: Console, summary: Summary) -> None:
    printer = Printer(console)
    for section in (
        _headline,
        _replay,
        faults.ranking,
        faults.diagnoses,
        faults.comparisons,
        faults.pairs,
        faults.pipelines,
        workloads.totals,
        workloads.percentiles,
        workloads.cameras,
        _slos,
        _remarks,
    ):
        section(printer, summary)


def _headline(printer: Printer, summary: Summary) -> None:
    printer.heading(summary.headline)
    caveats = "".join(f"; {caveat}" for caveat in rows.caveats(summary))
    printer.show(Text.assemble("Verdict: ", printer.verdict(summary.verdict), printer.text(caveats)))


def _replay(printer: Printer, summary: Summary) -> None:
    for compared in replay_rows.replay_tables(summary.replay):
        printer.heading(replay_rows.TITLE)
        printer.say(compared.result.reason)
        table = blank_table(replay_rows.COLUMNS, text_columns=1)
        for row in compared.rows:
            table.add_row(*printer.cells(*row))
        printer.show(table)
        printer.bullets(compared.remarks)


def _slos(printer: Printer, summary: Summary) -> None:
    judged = rows.slo_rows(summary)
    if not judged:
        return
    unmet = [row for row in judged if row.result.verdict != "pass"]
    printer.heading(f"SLOs: {len(judged) - len(unmet)} of {wording.counted(len(judged), 'check')} passed")
    if unmet:
        table = blank_table(["Verdict", "Workload", "Measure", "During", "Value", "Limit"], text_columns=4)
        for row in unmet:
            slo = row.result
            cells = printer.cells(slo.objective.workload, row.measured, slo.condition, row.value, row.limit)
            table.add_row(printer.verdict(slo.verdict), *cells)
        printer.show(table)
    reasons = defaultdict(list)
    passes = defaultdict(list)
    for row in judged:
        objective = f"{row.result.objective.workload} {row.measured}"
        if row.needs_its_reason:
            reasons[objective, row.result.reason].append(row.result.condition)
        elif row.result.verdict == "pass":
            passes[f"{objective} <= {row.limit}"].append(f"{row.result.condition} ({row.value})")
    printer.bullets(f"{what} during {', '.join(when)}: {why}" for (what, why), when in reasons.items())
    printer.bullets(f"pass: {what} during {', '.join(when)}" for what, when in passes.items())


def _remarks(printer: Printer, summary: Summary) -> None:
    for title, sentences in (
        (rows.LEFTOVERS, summary.ending.leftovers),
        ("Warnings", summary.warnings),
        ("Notes", summary.run.notes),
    ):
        if sentences:
            printer.heading(title)
            printer.bullets(sentences)
