"""Wakes the event loop at an instant. gevent's own timers tick at about a millisecond; a timerfd does not."""

import ctypes
import os
import time
from collections.abc import Callable
from typing import Any, Protocol

import gevent

READ, WRITE = 1, 2
"""What an I/O watcher can wait for."""

_ABSOLUTE = 1
_BEFORE_OTHERS = 1
_libc = ctypes.CDLL(None, use_errno=True)


class Alarm(Protocol):
    def set(self, at: float) -> None:
        """Rings once at this `time.monotonic()`, in place of any earlier setting.

        Whoever it rings must set it again or close it. An instant in the past rings on the loop's next turn.
        """

    def close(self) -> None: ...


def make_alarm(ring: Callable[[], None]) -> Alarm:
    descriptor = _open_timerfd()
    return _LoopAlarm(ring) if descriptor is None else _KernelAlarm(descriptor, ring)


def _open_timerfd() -> int | None:
    if not hasattr(_libc, "timerfd_create"):
        return None
    descriptor: int = _libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_NONBLOCK | os.O_CLOEXEC)
    return descriptor if descriptor >= 0 else None


class _KernelAlarm:
    def __init__(self, descriptor: int, ring: Callable[[], None]) -> None:
        self._descriptor = descriptor
        self._setting = (ctypes.c_long * 4)()  # an interval, which stays zero, then seconds and nanoseconds
        self._watcher = gevent.get_hub().loop.io(descriptor, READ, priority=_BEFORE_OTHERS)
        self._watcher.start(ring)

    def set(self, at: float) -> None:
        # Setting a timerfd also clears its last ring, which saves a read.
        self._setting[2], self._setting[3] = divmod(int(at * 1e9) + 1, 10**9)
        if _libc.timerfd_settime(self._descriptor, _ABSOLUTE, self._setting, None):
            raise OSError(ctypes.get_errno(), "could not set a timer")

    def close(self) -> None:
        self._watcher.close()
        os.close(self._descriptor)


class _LoopAlarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._timer: Any = None

    def set(self, at: float) -> None:
        self.close()
        self._timer = gevent.get_hub().loop.timer(max(at - time.monotonic(), 0))
        self._timer.start(self._ring, update=True)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.close()
            self._timer = None
