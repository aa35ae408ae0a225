"""What every worker does for the controller, whether it keeps a schedule or runs a locustfile.

It is told to make a preflight, to load, to start and perhaps to stop, in that order.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import gevent.socket

from tailfault.loadgen.worker.pipe import Message, Pipe

BEAT_S = 0.01
"""How often a run measures its own lag, and sees whether it is over."""
BATCH_S = 0.125
"""How often it sends its records."""

_CONNECT_S = 10.0


class CannotLoad(Exception):
    """The message says why."""


class Load(Protocol):
    def start(self, zero: float, edges_s: Sequence[float]) -> None:
        """`zero` is the `time.monotonic()` at which the run begins."""

    def stop(self) -> None: ...


class WorkerSession(ABC):
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._run: Load | None = None

    def serve(self) -> None:
        """Until the controller hangs up, which ends the process."""
        while True:
            self._obey(self._pipe.receive())

    @abstractmethod
    def _preflight(self, message: Message, /) -> Message: ...

    @abstractmethod
    def _load(self, message: Message) -> Load:
        """Raises CannotLoad."""

    def _obey(self, message: Message) -> None:
        if message["type"] == "clock":
            self._pipe.send({"type": "clock", "now": time.monotonic()})
        elif message["type"] == "preflight":
            self._pipe.send({"type": "preflight", **self._preflight(message)})
        elif message["type"] == "load":
            try:
                self._run = self._load(message)
            except CannotLoad as error:
                self._pipe.send({"type": "error", "message": str(error)})
            else:
                self._pipe.send({"type": "ready"})
        elif self._run is None:
            self._pipe.send({"type": "error", "message": "it was told to run before it was given a load"})
        elif message["type"] == "start":
            self._run.start(message["zero"], message["edges_s"])
        else:
            self._run.stop()


def try_connecting(host: str, port: int) -> str | None:
    """What goes wrong, if anything does. It checks a route on which no request may be spent."""
    try:
        gevent.socket.create_connection((host, port), _CONNECT_S).close()
    except OSError as error:
        return f"could not connect: {error.strerror or error}"
    return None
