"""The node's processes: asking for priority for ours, and finding others by their environments."""

from __future__ import annotations

import contextlib
import os
import signal
import struct
import sys
import threading
from pathlib import Path
from typing import NamedTuple

FOR_PACKETS, FOR_EDGES = 1, 2
"""The two lowest real-time priorities. A busy delay line must not hold up the edge that ends its work."""

_NICENESS = -10
_SLICE_NS = 500_000
"""Under the kernel's default, and yet long enough for an edge."""
_LONGEST_REAL_TIME_US = 20_000
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274, "riscv64": 274}
_SCHED_ATTR = struct.Struct("=IIQiIQ16x")


def ask_for_priority() -> None:
    """For every thread, since one that waits for a CPU with Python's lock held stops the rest."""
    for thread in threading.enumerate():
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, thread.native_id or 0, _NICENESS)
    with contextlib.suppress(ImportError):  # a small Python may lack ctypes
        ask_for_a_short_slice()


def ask_for_real_time(rank: int = FOR_PACKETS) -> None:
    """For the main thread alone, where that is allowed, and only for as long as it has little to do.

    After 20 ms of work without a pause the kernel sends SIGXCPU, and it steps back until it asks again.
    So a process of ours that is overloaded cannot starve a user's host.
    """
    import resource

    with contextlib.suppress(OSError, ValueError):
        signal.signal(signal.SIGXCPU, lambda *_: leave_real_time())
        resource.setrlimit(resource.RLIMIT_RTTIME, (_LONGEST_REAL_TIME_US, resource.RLIM_INFINITY))
        os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(rank))


def leave_real_time() -> None:
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_FIFO | os.SCHED_RESET_ON_FORK:
            os.sched_setscheduler(0, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))


def go_first() -> None:
    """For a helper that holds packets. Many kernels share the CPU out among sessions before processes."""
    ask_for_priority()
    with contextlib.suppress(OSError):
        os.setsid()
        Path("/proc/self/autogroup").write_text(str(_NICENESS))


def ask_for_a_short_slice() -> None:
    """From Linux 6.12 it then runs as it wakes, not when a busy process's slice ends. Any user may ask."""
    import ctypes

    call = _SCHED_SETATTR.get(os.uname().machine) if sys.platform == "linux" else None
    if call and sys.maxsize > 1 << 32 and os.sched_getscheduler(0) == os.SCHED_OTHER:
        niceness = os.getpriority(os.PRIO_PROCESS, 0)
        settings = _SCHED_ATTR.pack(_SCHED_ATTR.size, os.SCHED_OTHER, 0, niceness, 0, _SLICE_NS)
        ctypes.CDLL(None).syscall(ctypes.c_long(call), ctypes.c_long(0), settings, ctypes.c_long(0))


class SshSession(NamedTuple):
    client: str
    server: str
    port: int


def ssh_session() -> SshSession | None:
    """The SSH session that we run in. sudo hides it from us, but our ancestors still have it."""
    pid = os.getpid()
    with contextlib.suppress(OSError, ValueError):
        while pid > 1:
            if session := _variable(pid, "SSH_CONNECTION"):
                client, _, server, port = session.split()
                return SshSession(_bare(client), _bare(server), int(port))
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return None


def carrying(name: str, value: str) -> list[int]:
    """The live processes that were started with this variable, however they have detached since."""
    pids = [int(folder.name) for folder in Path("/proc").glob("[0-9]*")]
    return [pid for pid in pids if _variable(pid, name) == value]


def _variable(pid: int, name: str) -> str | None:
    with contextlib.suppress(OSError):
        for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
            if entry.startswith(f"{name}=".encode()):
                return entry[len(name) + 1 :].decode(errors="replace")
    return None


def _bare(address: str) -> str:
    return address.partition("%")[0]
