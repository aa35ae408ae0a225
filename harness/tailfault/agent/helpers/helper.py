"""Busy work gets a process of its own, so that the agent's timeline stays punctual.

A helper answers each message with one message, and ends when its input closes: at once, if the agent dies.
"""

from __future__ import annotations

import contextlib
import select
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from tailfault.agent.changes import ChangeError
from tailfault.agent.lines import LineReader, Message, write_line

_PATIENCE_S = 2.0
_START_PATIENCE_S = 20.0


class Helper:
    """The agent's end."""

    def __init__(self, title: str, module: str, **settings: Any) -> None:
        self._title = title
        self.grace_s = 1.0
        # The agent may have been imported from a zip file, so its helpers get the same path.
        path = [*sys.path, str(Path(__file__).parents[3])]
        launch = f"import runpy, sys; sys.path[:] = {path!r}; runpy.run_module({module!r}, None, '__main__')"
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([sys.executable, "-I", "-S", "-c", launch], stdin=pipe, stdout=pipe)
        assert self._process.stdin is not None and self._process.stdout is not None
        self._input = self._process.stdin
        self._answers = LineReader(self._process.stdout.fileno())
        self._unanswered = 0
        self._collected: list[Message] = []
        self.greeting = self.ask("start", _START_PATIENCE_S, **settings)

    def tell(self, order: str, **settings: Any) -> None:
        """Does not wait. If the order fails, the next `ask` or `wait` raises."""
        try:
            write_line(self._input.fileno(), {"order": order, **settings})
        except OSError as error:
            raise ChangeError(f"{self._title} has died") from error
        self._unanswered += 1

    def ask(self, order: str, patience_s: float = _PATIENCE_S, **settings: Any) -> Message:
        self.tell(order, **settings)
        return self.wait(patience_s)

    def is_busy(self) -> bool:
        """Whether an order is still unanswered."""
        return not self._collect(0)

    def wait(self, patience_s: float = _PATIENCE_S) -> Message:
        """The answer to the last order. Raises if that or an earlier one failed."""
        if not self._collect(patience_s):
            raise ChangeError(f"{self._title} did not answer within {patience_s:g} s")
        answers, self._collected = self._collected, []
        for answer in answers:
            if "error" in answer:
                raise ChangeError(f"{self._title}: {answer['error']}")
        return answers[-1] if answers else {}

    def _collect(self, patience_s: float) -> bool:
        deadline = time.monotonic() + patience_s
        while self._unanswered:
            if not select.select([self._answers], [], [], max(0, deadline - time.monotonic()))[0]:
                return False
            try:
                fresh = self._answers.read()
            except EOFError:
                raise ChangeError(f"{self._title} has died") from None
            self._unanswered -= len(fresh)
            self._collected += fresh
        return True

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._input.close()
        try:
            self._process.wait(self.grace_s)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class Selectable(Protocol):
    def fileno(self) -> int: ...


class Work:
    """The helper's end. Each order calls the method of its name; `start` calls the constructor."""

    def readable(self) -> Sequence[Selectable]:
        return ()

    def writable(self) -> Sequence[Selectable]:
        return ()

    def advance(self) -> float | None:
        """Does what can be done now, and says in how many seconds there is more to do without any I/O."""
        raise NotImplementedError

    def greeting(self) -> Message:
        return {}

    def finish(self) -> None:
        """Called once, when the agent has gone."""


def serve(make: Callable[..., Work]) -> None:
    orders = LineReader(0)
    work: Work | None = None
    wait_s: float | None = None
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            readable, writable = (work.readable(), work.writable()) if work else ((), ())
            if orders in select.select([orders, *readable], writable, [], wait_s)[0]:
                for settings in orders.read():
                    order = settings.pop("order")
                    try:
                        if work is None:
                            work = make(**settings)
                            answer = work.greeting()
                        else:
                            answer = getattr(work, order)(**settings) or {}
                    except (ChangeError, OSError) as error:
                        answer = {"error": str(error)}
                    write_line(1, answer)
            wait_s = work.advance() if work else None
    if work:
        work.finish()
