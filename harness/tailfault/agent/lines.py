"""JSON lines on a pair of file descriptors, for loops that must never block on a peer."""

from __future__ import annotations

import json
import os
from typing import Any

Message = dict[str, Any]

_READ_BYTES = 1 << 16  # all that a pipe holds; a larger buffer is mapped and unmapped for each read


class LineReader:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._pending = bytearray()

    def fileno(self) -> int:
        return self._descriptor

    def read(self) -> list[Message]:
        """The messages that one read completes. Raises EOFError when the peer is gone."""
        data = os.read(self._descriptor, _READ_BYTES)
        if not data:
            raise EOFError
        self._pending += data
        if b"\n" not in data:
            return []
        *lines, self._pending = self._pending.split(b"\n")
        return [json.loads(line) for line in lines]


def write_line(descriptor: int, message: Message) -> None:
    data = json.dumps(message).encode() + b"\n"
    while data:
        data = data[os.write(descriptor, data) :]
