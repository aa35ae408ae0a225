"""The worker's end of the wire, driven by gevent's loop so that it never holds up the load."""

import os
from collections.abc import Callable, Iterable, Iterator

import gevent
from gevent.queue import Queue

from tailfault.loadgen.messages import LocustPacket
from tailfault.loadgen.worker.alarm import READ, WRITE
from tailfault.wire.codec import BadMessage
from tailfault.wire.lines import INPUT, OUTPUT, Backlog, Reader
from tailfault.wire.messages import Message

MAX_BACKLOG_BYTES = 256_000_000


class Pipe:
    def __init__(self, on_hang_up: Callable[[], None], source: int = INPUT, sink: int = OUTPUT) -> None:
        self.for_locust = Queue()
        """Each `LocustPacket`. They are kept apart, since Locust's runners listen on their own."""
        self._on_hang_up = on_hang_up
        self._source = source
        self._inbox = Queue()
        self._backlog = Backlog(sink)
        os.set_blocking(source, False)
        os.set_blocking(sink, False)
        loop = gevent.get_hub().loop
        self._writable = loop.io(sink, WRITE)
        self._readable = loop.io(source, READ)

    def orders(self, kinds: Iterable[type[Message]]) -> Iterator[Message]:
        """Waits for each in the calling greenlet only."""
        self._readable.start(self._read, Reader[Message]([LocustPacket, *kinds], self._source))
        while True:
            yield self._inbox.get()

    def send(self, message: Message) -> None:
        if len(self._backlog) > MAX_BACKLOG_BYTES:
            raise SystemExit("the controller has stopped reading its records")
        self._backlog.add(message)
        self._write()

    def _read(self, reader: Reader[Message]) -> None:
        try:
            for message in reader.read():
                (self.for_locust if isinstance(message, LocustPacket) else self._inbox).put(message)
        except EOFError:
            self._readable.stop()
            self._on_hang_up()
        except BadMessage as error:  # gevent would only print it, and carry on
            raise SystemExit(str(error)) from None

    def _write(self) -> None:
        try:
            self._backlog.flush()
        except BrokenPipeError:
            self._on_hang_up()
        if not self._backlog:
            self._writable.stop()
        elif not self._writable.active:
            self._writable.start(self._write)
