"""A child's end of the wire: messages in and out of file descriptors.

Nothing here has a loop of its own, so `select`, asyncio and gevent drive the same code.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Iterable
from typing import Generic

from tailfault.wire.codec import by_type, decode, encode, parse
from tailfault.wire.messages import Message, MessageType

INPUT, OUTPUT = 0, 1

_READ_BYTES = 1 << 16  # all that a pipe holds; a larger buffer is mapped and unmapped for each read


class Reader(Generic[MessageType]):
    """Raises EOFError when the peer is gone, and BadMessage for a line that is none of `kinds`."""

    def __init__(self, kinds: Iterable[type[MessageType]], descriptor: int = INPUT) -> None:
        self._kinds = by_type(kinds)
        self._descriptor = descriptor
        self._partial = bytearray()
        self._waiting: deque[MessageType] = deque()

    def fileno(self) -> int:
        return self._descriptor

    def read(self) -> list[MessageType]:
        """The messages that one read completes, for a loop that knows there is something to read."""
        try:
            data = os.read(self._descriptor, _READ_BYTES)
        except BlockingIOError:
            return []
        if not data:
            raise EOFError
        self._partial += data
        if b"\n" not in data:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return [decode(parse(line), self._kinds) for line in lines]

    def receive(self) -> MessageType:
        """Waits for the next one. It is for a blocking descriptor, and in place of `read`."""
        while not self._waiting:
            self._waiting.extend(self.read())
        return self._waiting.popleft()


def send(message: Message, descriptor: int = OUTPUT) -> None:
    """Waits until all of it is written."""
    data = encode(message)
    while data:
        data = data[os.write(descriptor, data) :]


def offer(message: Message, descriptor: int = OUTPUT) -> bool:
    """Drops a short message if nobody is reading. A pipe takes it whole or not at all, so none is garbled."""
    try:
        os.write(descriptor, encode(message))
    except (BlockingIOError, BrokenPipeError):
        return False
    return True


class Backlog:
    """Messages that must neither be lost nor waited for, on a descriptor that does not block."""

    def __init__(self, descriptor: int = OUTPUT) -> None:
        self._descriptor = descriptor
        self._unwritten = bytearray()

    def __len__(self) -> int:
        """In bytes."""
        return len(self._unwritten)

    def add(self, message: Message) -> None:
        self._unwritten += encode(message)

    def flush(self) -> None:
        """Writes what the descriptor takes now. Raises BrokenPipeError when the peer is gone."""
        try:
            del self._unwritten[: os.write(self._descriptor, self._unwritten)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._unwritten.clear()
            raise
