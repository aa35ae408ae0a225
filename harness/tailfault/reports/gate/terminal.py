"""The gate's decision in a terminal or a CI log."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tailfault.analysis.gate.decision import Decision
from tailfault.reports.gate import rows
from tailfault.reports.wording import printable

MOST_ROWS = 24

_STYLES = {"pass": "green", "fail": "bold red", "inconclusive": "yellow", "plain": ""}


def print_decision(console: Console, decision: Decision) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    say(f"Gate: {rows.outcome(decision)} (exit {int(decision.exit_code)})", _STYLES[rows.tone(decision)])
    say(decision.headline, "bold")
    say(rows.standing(decision))
    if decision.checks:
        console.print()
        console.print(_table(decision))
    if len(decision.checks) > MOST_ROWS:
        say(f"The other {len(decision.checks) - MOST_ROWS:,} metrics are in gate.csv.")
    for warning in decision.warnings:
        say(f"Warning: {warning}", "yellow")


def _table(decision: Decision) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in ("Status", "Workload", "During", "Measure"):
        table.add_column(title, overflow="fold")
    for title in ("This run", "Usual", "Limit"):
        table.add_column(title, justify="right", overflow="fold")
    for check in decision.checks[:MOST_ROWS]:
        row = rows.row_of(check)
        cells = (row.workload, row.condition, row.measured, row.value, row.usual, row.limit)
        status = Text(row.status, _STYLES[rows.check_tone(check)])
        table.add_row(status, *(Text(printable(cell)) for cell in cells))
    return table
