"""A run as it happens: a panel that redraws on a terminal, and plain lines anywhere else."""

import contextlib
import sys
from typing import Self

import typer
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tailfault.cli import plan_view
from tailfault.cli.screen import printable_lines, say
from tailfault.errors import BadInput
from tailfault.experiments.live.progress import RecentStats, RunProgress
from tailfault.scenario.plan import Plan
from tailfault.wording import figure

_LINE_EVERY_S = 5.0


class LiveView:
    """The terminal's `UserInterface`. With `yes`, it asks nothing."""

    def __init__(self, screen: Console, yes: bool) -> None:
        self._screen = screen
        self._yes = yes
        self._panel = Live(console=screen, auto_refresh=False, transient=True)
        self._next_line_s = 1.0
        self._streams: set[str] = set()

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
        say(self._screen, f"{plan_view.schedule_in_words(plan)} Seed {plan.seed}. Ctrl-C heals and reports.")
        for warning in plan.warnings():
            self.say(warning)

    def show(self, progress: RunProgress) -> None:
        if self._screen.is_interactive:
            with contextlib.suppress(OSError):  # the terminal has gone, and the run must still heal
                self._panel.start()
                self._panel.update(self._panel_content(progress), refresh=True)
        elif progress.elapsed_s >= self._next_line_s:
            self._next_line_s += _LINE_EVERY_S
            recent = "; ".join(
                f"{name} {', '.join(self._cells(name, stats))}" for name, stats in progress.recent.items()
            )
            say(self._screen, f"{_position(progress)} | {recent}")

    def _panel_content(self, progress: RunProgress) -> Group:
        table = Table.grid(padding=(0, 3))
        for name, stats in progress.recent.items():
            table.add_row(*(Text(printable_lines(cell)) for cell in (name, *self._cells(name, stats))))
        bar = ProgressBar(progress.elapsed_s + progress.left_s, progress.elapsed_s, width=60)
        return Group(Text(printable_lines(_position(progress)), "bold"), table, bar)

    def _cells(self, name: str, stats: RecentStats) -> tuple[str, str, str]:
        tail = (
            "failing" if stats.censored else "-" if stats.p99_ms is None else f"{figure(stats.p99_ms, 2)} ms"
        )
        metric = "TTFT p99" if name in self._streams else "p99"
        whose = " (earlier windows)" if stats.earlier else ""
        unsent = f" and {stats.unsent_so_far:,} unsent" if stats.unsent_so_far else ""
        return (
            f"{stats.per_second:,.0f}/s",
            f"{metric} {tail}{whose}",
            f"{stats.failed_so_far:,} failed{unsent} so far",
        )


def _position(progress: RunProgress) -> str:
    block = "" if progress.block is None else f"block {progress.block + 1}/{progress.blocks}, "
    minutes, seconds = divmod(round(progress.left_s), 60)
    return f"{minutes}:{seconds:02} left, {block}{progress.phase}"
