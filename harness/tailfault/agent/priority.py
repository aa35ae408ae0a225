"""Our own lateness would read as the network's, so whatever keeps time asks to go first.

None of it is real-time scheduling: a process of ours that is overloaded must not starve a user's host.
"""

from __future__ import annotations

import contextlib
import os
import struct
import sys
from pathlib import Path

_NICENESS = -10
_SHORTEST_SLICE_NS = 100_000
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274, "riscv64": 274}
_SCHED_ATTR = struct.Struct("=IIQiIQ16x")


def ask_for_priority() -> None:
    """For the calling thread, and those that it starts later."""
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, _NICENESS)
    with contextlib.suppress(ImportError, OSError):  # a small Python may lack ctypes
        _ask_for_a_short_slice()


def go_first() -> None:
    """For a helper that holds packets. Many kernels share the CPU out among sessions before processes."""
    ask_for_priority()
    with contextlib.suppress(OSError):
        os.setsid()
        Path("/proc/self/autogroup").write_text(str(_NICENESS))


def _ask_for_a_short_slice() -> None:
    """From Linux 6.12 it then runs as it wakes, not when a busy process's slice ends. Any user may ask."""
    import ctypes

    call = _SCHED_SETATTR.get(os.uname().machine)
    if call and sys.maxsize > 1 << 32 and os.sched_getscheduler(0) == os.SCHED_OTHER:
        niceness = os.getpriority(os.PRIO_PROCESS, 0)
        wishes = _SCHED_ATTR.pack(_SCHED_ATTR.size, os.SCHED_OTHER, 0, niceness, 0, _SHORTEST_SLICE_NS)
        ctypes.CDLL(None).syscall(ctypes.c_long(call), ctypes.c_long(0), wishes, ctypes.c_long(0))
