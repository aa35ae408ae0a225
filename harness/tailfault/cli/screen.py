"""Where the commands print. Users' text stays text: it is never read as markup, nor passed on as escapes."""

import contextlib
import os
import sys

from rich.console import Console


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that has left must not stop a run, nor change its exit code."""
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def console() -> Console:
    return _Console(markup=False, emoji=False, highlight=False)


def printable_lines(text: str) -> str:
    """Line breaks are kept. All else that is invisible is spelled out: it may be the mistake in an input."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def say(screen: Console, text: str = "", style: str | None = None) -> None:
    """Unwrapped, so that paths and commands can be copied and logs searched."""
    with contextlib.suppress(OSError):
        screen.print(printable_lines(text), style=style, soft_wrap=True)


def complain(text: str) -> None:
    with contextlib.suppress(OSError):
        print(printable_lines(text), file=sys.stderr)
