"""The gate's decision in a terminal or a CI log."""

from rich.console import Console
from rich.table import Table

from tailfault.analysis.gate.decision import Decision
from tailfault.reports.gate import rows
from tailfault.reports.printing import STYLES, Printer, blank_table

MOST_ROWS = 24


def print_decision(console: Console, decision: Decision) -> None:
    printer = Printer(console)
    say = printer.say_unwrapped
    style = STYLES.get(rows.tone(decision), "")
    say(f"Gate: {rows.outcome(decision)} (exit {int(decision.exit_code)})", style)
    say(decision.headline, "bold")
    say(rows.standing(decision))
    if decision.checks:
        printer.show()
        printer.show(_table(printer, decision))
    if len(decision.checks) > MOST_ROWS:
        say(f"The other {len(decision.checks) - MOST_ROWS:,} metrics are in gate.csv.")
    for warning in decision.warnings:
        say(f"Warning: {warning}", "yellow")


def _table(printer: Printer, decision: Decision) -> Table:
    titles = ["Status", "Workload", "During", "Measure", "This run", "Usual", "Limit"]
    table = blank_table(titles, rows.TEXT_COLUMNS)
    for check in decision.checks[:MOST_ROWS]:
        row = rows.row_of(check)
        cells = printer.cells(row.workload, row.condition, row.measured, row.value, row.usual, row.limit)
        table.add_row(printer.verdict(rows.check_tone(check), row.status), *cells)
    return table
