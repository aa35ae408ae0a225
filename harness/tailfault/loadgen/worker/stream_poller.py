"""Reads the streams that are under way in rounds, because waking up costs more than reading a token does.

A round comes about every 2 ms while tokens flow. The kernel says when each arrived.
"""

import _socket
import functools
import struct
import sys
import time
from collections.abc import Callable

import gevent
from gevent.monkey import get_original

from tailfault.loadgen.sockets import READ_BYTES, Socket
from tailfault.loadgen.worker.alarm import READ

_ROUND_S = 0.002
_SO_TIMESTAMPNS = 35
_EPOLLIN = 1
_STAMP = struct.Struct("ll")
_STAMP_ROOM = 32


class StreamPoller:
    def __init__(self) -> None:
        self._poller = get_original("select", "epoll")()
        self._readers: dict[int, Callable[[], None]] = {}
        self._previous_round = self._this_round = self._wall_ahead_s = 0.0
        loop = gevent.get_hub().loop
        self._timer = loop.timer(_ROUND_S, _ROUND_S)
        self._watcher = loop.io(self._poller.fileno(), READ)
        self._watcher.start(self._wake)

    def add(self, sock: Socket, read: Callable[[], None]) -> None:
        sock.setsockopt(_socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        self._poller.register(sock, _EPOLLIN)
        self._readers[sock.fileno()] = read

    def remove(self, sock: Socket) -> None:
        self._poller.unregister(sock)
        del self._readers[sock.fileno()]

    def receive(self, sock: Socket) -> tuple[bytes, float]:
        """Some bytes, and the `time.monotonic()` at which they could first have been read."""
        received, stamps, _, _ = sock.recvmsg(READ_BYTES, _STAMP_ROOM)
        now = time.monotonic()
        if stamps:
            seconds, nanoseconds = _STAMP.unpack(stamps[0][2])
            arrived = seconds + nanoseconds * 1e-9 - self._wall_ahead_s
            # An older stamp is that of a segment which then waited, for a lost one or in a queue on this
            # host. One from the future means that the wall clock has stepped.
            if self._previous_round < arrived < now:
                return received, arrived
        return received, now

    def _wake(self) -> None:
        self._watcher.stop()
        self._timer.start(self._read_round, update=True)
        self._this_round = time.monotonic()
        self._read_round()

    def _read_round(self) -> None:
        wall = time.time()  # first, so that a pause between the clocks can only make a stamp later
        self._previous_round, self._this_round = self._this_round, time.monotonic()
        self._wall_ahead_s = wall - self._this_round
        ready = self._poller.poll(0)
        for descriptor, _ in ready:
            if read := self._readers.get(descriptor):
                read()
        if not ready:
            self._timer.stop()
            self._watcher.start(self._wake)


@functools.cache
def shared_poller() -> StreamPoller | None:
    """None where the kernel stamps nothing, so that every token is read as it comes."""
    return StreamPoller() if sys.platform == "linux" else None
