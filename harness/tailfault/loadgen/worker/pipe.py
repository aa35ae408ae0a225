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


class Pipe:
    def __init__(self, on_hang_up: Callable[[], None], source: int = 0, sink: int = 1) -> None:
        self.for_locust = Queue()
        """What Locust's runners say to each other. It is kept apart, since they listen on their own."""
        self._on_hang_up = on_hang_up
        self._source, self._sink = source, sink
        self._inbox = Queue()
        self._partial = bytearray()
        self._backlog = bytearray()
        os.set_blocking(self._source, False)
        os.set_blocking(self._sink, False)
        loop = gevent.get_hub().loop
        self._writer = loop.io(self._sink, WRITE)
        self._reader = loop.io(self._source, READ)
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
            received = os.read(self._source, 65536)
        except BlockingIOError:
            return
        if not received:
            self._reader.stop()
            self._on_hang_up()
        *endings, rest = received.split(b"\n")
        for ending in endings:
            message = json.loads(self._partial + ending)
            (self.for_locust if message["type"] == "locust" else self._inbox).put(message)
            self._partial.clear()
        self._partial += rest

    def _write(self) -> None:
        try:
            del self._backlog[: os.write(self._sink, self._backlog)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._backlog.clear()
            self._on_hang_up()
        if not self._backlog:
            self._writer.stop()
        elif not self._writer.active:
            self._writer.start(self._write)
