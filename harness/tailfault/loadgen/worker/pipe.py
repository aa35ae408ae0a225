"""The worker's end of its conversation with the controller: JSON lines that never hold up the load."""

import json
import os
from collections.abc import Callable
from typing import Any

import gevent
from gevent.queue import Queue

from tailfault.loadgen.worker.alarm import READ, WRITE

Message = dict[str, Any]

MAX_BACKLOG_BYTES = 256_000_000

_INPUT, _OUTPUT = 0, 1


class Pipe:
    def __init__(self, on_hang_up: Callable[[], None]) -> None:
        self._on_hang_up = on_hang_up
        self._inbox = Queue()
        self._partial = bytearray()
        self._backlog = bytearray()
        os.set_blocking(_INPUT, False)
        os.set_blocking(_OUTPUT, False)
        loop = gevent.get_hub().loop
        self._writer = loop.io(_OUTPUT, WRITE)
        self._reader = loop.io(_INPUT, READ)
        self._reader.start(self._read)

    def receive(self) -> Message:
        """Waits in the calling greenlet only."""
        message: Message = self._inbox.get()
        return message

    def send(self, message: Message) -> None:
        if len(self._backlog) > MAX_BACKLOG_BYTES:
            raise SystemExit("the controller has stopped reading its records")
        self._backlog += json.dumps(message).encode() + b"\n"
        self._write()

    def _read(self) -> None:
        try:
            received = os.read(_INPUT, 65536)
        except BlockingIOError:
            return
        if not received:
            self._reader.stop()
            self._on_hang_up()
        *endings, rest = received.split(b"\n")
        for ending in endings:
            self._inbox.put(json.loads(self._partial + ending))
            self._partial.clear()
        self._partial += rest

    def _write(self) -> None:
        try:
            del self._backlog[: os.write(_OUTPUT, self._backlog)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._backlog.clear()
            self._on_hang_up()
        if not self._backlog:
            self._writer.stop()
        elif not self._writer.active:
            self._writer.start(self._write)
