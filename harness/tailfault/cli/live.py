"""A run as it happens: a panel that redraws on a terminal, and plain lines anywhere else."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Self

import typer
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tailfault import wording
from tailfault.analysis.model.findings import Comparison
from tailfault.analysis.model.standing import ConditionStanding
from tailfault.analysis.model.summary import Attribution
from tailfault.cli import plan_view
from tailfault.cli.screen import printable_lines, say
from tailfault.errors import BadInput
from tailfault.experiments.live.progress import RecentStats, RunProgress
from tailfault.records import CONTROL
from tailfault.scenario.plan import Plan

_LINES_APART_S = (5.0, 60.0)
"""Between these, a quarter of the run so far."""
_LEFT = {"planned": "", "expected": "about ", "limit": "at most "}


class LiveView:
    """The terminal's `UserInterface`. With `yes`, it asks nothing."""

    def __init__(self, screen: Console, yes: bool) -> None:
        self._screen = screen
        self._yes = yes
        self._panel = Live(console=screen, auto_refresh=False, transient=True)
        self._next_line_s = 1.0
        self._streams: set[str] = set()
        self._played: list[str] = []
        self._announced: dict[str, str] = {}

    @property
    def is_watched(self) -> bool:
        return self._screen.is_interactive

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._panel.stop()

    def confirm(self, question: str) -> None:
        if self._yes:
            return
        if not (sys.stdin and sys.stdin.isatty()):
            raise BadInput(f"{question} Nothing was sent; add --yes if that is what you want.")
        if not typer.confirm(printable_lines(f"{question} Go on?")):
            raise BadInput("Nothing was sent.")

    def say(self, sentence: str) -> None:
        say(self._screen, sentence, "yellow")

    def begin(self, plan: Plan) -> None:
        self._streams = {name for name, workload in plan.workloads.items() if workload.streams}
        self._played = [condition.name for condition in plan.scenario.played]
        self._next_line_s, self._announced = 1.0, {}
        say(self._screen, f"{plan_view.schedule_in_words(plan)} Seed {plan.seed}. Ctrl-C heals and reports.")
        for warning in plan.warnings():
            self.say(warning)

    def show(self, progress: RunProgress) -> None:
        if self.is_watched:
            with contextlib.suppress(OSError):  # the terminal has gone, and the run must still heal
                self._panel.start()
                self._panel.update(self._panel_content(progress), refresh=True)
            return
        if progress.decides:
            self._announce(progress)
        if progress.elapsed_s >= self._next_line_s:
            least_s, most_s = _LINES_APART_S
            self._next_line_s += min(max(least_s, self._next_line_s / 4), most_s)
            recent = "; ".join(
                f"{name} {', '.join(self._cells(name, stats))}" for name, stats in progress.recent.items()
            )
            say(self._screen, f"{_position(progress)} | {recent}")

    def _announce(self, progress: RunProgress) -> None:
        for name, each in progress.conditions.items():
            if each.row and each.state == "decided" and self._announced.get(name) != each.row.verdict:
                self._announced[name] = each.row.verdict
                say(self._screen, f"Decided: {name}, {_state(each)}. {': '.join(_effect(each.row))}")

    def _panel_content(self, progress: RunProgress) -> Group:
        load = _table((name, *self._cells(name, stats)) for name, stats in progress.recent.items())
        bar = ProgressBar(progress.elapsed_s + progress.left_s, progress.elapsed_s, width=60)
        conditions = _table(self._condition_rows(progress))
        return Group(Text(printable_lines(_position(progress)), "bold"), conditions, load, bar)

    def _condition_rows(self, progress: RunProgress) -> Iterator[tuple[str, ...]]:
        """The control has no effect to show, so it has a row only while the run waits for it."""
        for name in (*self._played, CONTROL):
            each = progress.conditions.get(name)
            state = _state(each) if each and progress.decides else ""
            if name != CONTROL or (state and each and each.state == "open"):
                yield (name, *(_effect(each.row) if each and each.row else ("", "")), state)

    def _cells(self, name: str, stats: RecentStats) -> tuple[str, str, str]:
        tail = (
            "failing"
            if stats.censored
            else "-"
            if stats.p99_ms is None
            else f"{wording.figure(stats.p99_ms, 2)} ms"
        )
        metric = "TTFT p99" if name in self._streams else "p99"
        whose = " (earlier windows)" if stats.earlier else ""
        unsent = f" and {stats.unsent_so_far:,} unsent" if stats.unsent_so_far else ""
        return (
            f"{stats.per_second:,.0f}/s",
            f"{metric} {tail}{whose}",
            f"{stats.failed_so_far:,} failed{unsent} so far",
        )


def _table(rows: Iterable[tuple[str, ...]]) -> Table:
    table = Table.grid(padding=(0, 3))
    for row in rows:
        table.add_row(*(Text(printable_lines(cell)) for cell in row))
    return table


def _state(standing: ConditionStanding) -> str:
    if standing.state == "open":
        return f"undecided: {standing.waits_for}"
    if standing.state == "decided" and standing.row:
        return wording.words(standing.row.verdict)
    return "can't be decided" if standing.state == "hopeless" else "decided"


def _effect(row: Attribution | Comparison) -> tuple[str, str]:
    """What was measured, and how it changed."""
    if isinstance(row, Attribution):
        times_ms, shares = (row.control_ms, row.fault_ms), (row.control_failed_share, row.fault_failed_share)
        is_known = None not in times_ms or row.lower_bound
    else:
        times_ms, shares = (row.before.ms, row.after.ms), (row.before.failed_share, row.after.failed_share)
        is_known = all(side.ms is not None or side.censored for side in (row.before, row.after))
    what = f"{row.workload} {wording.metric(row.endpoint)}"
    if row.endpoint == "failed":
        return what, " to ".join(map(wording.percent, shares))
    return what, wording.from_to(*times_ms) if is_known else wording.NO_DATA


def _position(progress: RunProgress) -> str:
    of_all = f"/{progress.blocks}" if progress.blocks else ""
    block = "" if progress.block is None else f"block {progress.block + 1}{of_all}, "
    minutes, seconds = divmod(round(progress.left_s), 60)
    return f"{_LEFT[progress.left_is]}{minutes}:{seconds:02} left, {block}{progress.phase}"
