"""With this folder on PYTHONPATH, every Python process lacks what only Linux has, and tailfault sees macOS.

Libraries are still told the truth, since their compiled parts are Linux's. Each process notes its command
in the file that NOT_LINUX_LOG names.
"""

import _socket
import errno
import os
import select
import sys
import time
from pathlib import Path
from types import ModuleType

_ONLY_ON_LINUX = {
    os: (
        *(
            "CLONE_",
            "EFD_",
            "MFD_",
            "O_DIRECT ",
            "O_NOATIME",
            "O_PATH",
            "O_TMPFILE",
            "SCHED_BATCH",
            "SCHED_IDLE",
        ),
        *("copy_file_range", "eventfd", "fdatasync", "getrandom", "getres", "memfd_", "pidfd_", "pipe2"),
        *(
            "posix_fa",
            "sched_geta",
            "sched_gets",
            "sched_set",
            "setns",
            "setres",
            "splice",
            "timerfd_",
            "unshare",
        ),
    ),
    _socket: (
        *("AF_NETLINK", "MSG_ERRQUEUE", "MSG_MORE", "SOCK_CLOEXEC", "SOCK_NONBLOCK", "SO_MARK"),
        *(
            "SO_PEERCRED",
            "SO_PRIORITY",
            "TCP_CONGESTION",
            "TCP_CORK",
            "TCP_INFO",
            "TCP_KEEPIDLE",
            "TCP_QUICKACK",
        ),
        "TCP_USER_TIMEOUT",
    ),
    select: ("epoll", "EPOLL"),
    time: ("CLOCK_BOOTTIME", "CLOCK_TAI"),
}


def _is_tailfault_asking(frame):
    """Perhaps through the standard library."""
    while frame:
        package = str(frame.f_globals.get("__package__") or frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names:
            return package == "tailfault"
        frame = frame.f_back
    return False


class _Sys(ModuleType):
    @property
    def platform(self):
        asker = str(sys._getframe(1).f_globals.get("__package__"))
        return "darwin" if asker.partition(".")[0] == "tailfault" else "linux"


def _refuse_linux(event, arguments):
    if event == "ctypes.dlsym" and arguments[1] in ("prctl", "setns", "timerfd_create", "unshare"):
        raise AttributeError(arguments[1])
    is_kernels = event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/"))
    if is_kernels and _is_tailfault_asking(sys._getframe(1)):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])


for module, beginnings in _ONLY_ON_LINUX.items():
    for name in [name for name in vars(module) if f"{name} ".startswith(beginnings)]:
        delattr(module, name)
sys.modules["pyroute2"] = None
sys.__class__ = _Sys
sys.addaudithook(_refuse_linux)
with Path(os.environ["NOT_LINUX_LOG"]).open("a") as log:
    print(*sys.orig_argv, file=log)
