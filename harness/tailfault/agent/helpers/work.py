"""What every helper process is made of: its work, and the loop that takes the agent's orders meanwhile.

A helper answers each order with one message, and ends when its input closes: at once, if the agent dies.
"""

from __future__ import annotations

import contextlib
import select
from collections.abc import Callable, Sequence
from typing import Protocol

from tailfault.agent.changes import ChangeError
from tailfault.agent.helpers.messages import Done
from tailfault.wire.lines import Reader, send
from tailfault.wire.messages import Failure, Handlers, Message, MessageType


class Selectable(Protocol):
    def fileno(self) -> int: ...


class Work:
    """Its constructor takes the order that starts it."""

    def handlers(self) -> Handlers:
        raise NotImplementedError

    def readable(self) -> Sequence[Selectable]:
        return ()

    def writable(self) -> Sequence[Selectable]:
        return ()

    def advance(self) -> float | None:
        """Does what can be done now, and says in how many seconds there is more to do without any I/O."""
        raise NotImplementedError

    def greeting(self) -> Message | None:
        """The answer to the order that started it."""
        return None

    def finish(self) -> None:
        """Called once, when the agent has gone."""


def serve(start: type[MessageType], make: Callable[[MessageType], Work]) -> None:
    work: Work | None = None
    with contextlib.suppress(EOFError, BrokenPipeError):
        first = Reader([start]).receive()
        try:
            work = make(first)
        except (ChangeError, OSError) as error:
            send(Failure(str(error)))
        else:
            send(work.greeting() or Done())
            _obey(work)
    if work:
        work.finish()


def _obey(work: Work) -> None:
    handlers = work.handlers()
    orders = Reader(handlers)
    while True:
        wait_s = work.advance()
        if orders in select.select([orders, *work.readable()], work.writable(), [], wait_s)[0]:
            for order in orders.read():
                try:
                    answer = handlers[type(order)](order) or Done()
                except (ChangeError, OSError) as error:
                    answer = Failure(str(error))
                send(answer)
