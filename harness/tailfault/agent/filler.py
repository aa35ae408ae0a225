"""Keeps a standing queue in a buffer, since a deep buffer without congestion delays nothing.

Its frames have the EtherType for local experiments and no real destination, so they take up room and time in
the queue and reach no host: an ifb discards them, and so does the far end of a lab's own link.
"""

from __future__ import annotations

import socket
import time

from tailfault.agent.helper import Work, serve
from tailfault.agent.lines import Message
from tailfault.agent.qdiscs import Qdiscs

_FRAME = bytes.fromhex("020000000000 020000000000 88b5") + bytes(1200)
_TOP_UP_S = 0.004
_MOST_SOCKETS = 512


class Filler(Work):
    def __init__(self, device: str) -> None:
        self._device = device
        self._qdiscs = Qdiscs()
        self._sockets = [self._open()]
        self._standing_bytes = self._bytes_per_s = 0
        self._began = 0.0
        self._until = 0.0
        self._deepest = 0

    def fill(self, standing_bytes: int, bytes_per_s: int, for_s: float) -> None:
        """The queue grows as if the link were offered twice its rate, and then stands."""
        self._standing_bytes, self._bytes_per_s, self._deepest = standing_bytes, bytes_per_s, 0
        self._began = time.monotonic()
        self._until = self._began + for_s

    def rest(self) -> Message:
        self._until = 0.0
        return {"deepest_bytes": self._deepest}

    def advance(self) -> float | None:
        if time.monotonic() >= self._until:
            return None
        backlog = self._qdiscs.root(self._device, "tbf").backlog_bytes
        self._deepest = max(self._deepest, backlog)
        wanted = min(self._standing_bytes, int((time.monotonic() - self._began) * self._bytes_per_s))
        self._send(min(2000, (wanted - backlog) // len(_FRAME)))
        return _TOP_UP_S

    def _send(self, frames: int) -> None:
        """A queued frame is charged to its socket's small buffer, so a deep queue takes several sockets."""
        position = 0
        while frames > 0 and position < _MOST_SOCKETS:
            if position == len(self._sockets):
                self._sockets.append(self._open())
            try:
                self._sockets[position].send(_FRAME)
                frames -= 1
            except BlockingIOError:
                position += 1
            except OSError:  # the buffer is full, or another fault has the link down
                return

    def _open(self) -> socket.socket:
        opened = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, 0)
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 26)
        opened.bind((self._device, 0))
        return opened


if __name__ == "__main__":
    serve(Filler)
