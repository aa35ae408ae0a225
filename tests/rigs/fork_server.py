"""The far end of `forks.py`: `fork_server.py DESCRIPTOR MODULE...` imports the modules, then forks to order.

Each order gets a parent of its own, which reports the process's id and then its exit code.
"""

import gc
import importlib
import json
import socket
import sys

# Taken before any import, since Locust replaces them.
from os import _exit, chdir, close, dup2, environ, fork, setsid, wait, waitstatus_to_exitcode, write
from signal import SIG_DFL, SIG_IGN, SIGCHLD, signal

MOST_BYTES = 1 << 18


def await_order(line):
    """Returns only in a new process, which is ready to run the order's code."""
    signal(SIGCHLD, SIG_IGN)
    while True:
        message, descriptors, _, _ = socket.recv_fds(line, MOST_BYTES, 4)
        if not message:
            _exit(0)
        if fork() == 0:
            line.close()
            signal(SIGCHLD, SIG_DFL)
            return fork_and_report(json.loads(message), *descriptors)
        for descriptor in descriptors:
            close(descriptor)


def fork_and_report(order, report, *streams):
    pid = fork()
    for number, stream in enumerate(streams):
        if pid == 0:
            dup2(stream, number)
        close(stream)
    if pid:
        try:
            write(report, b"%d\n" % pid)
            write(report, b"%d\n" % waitstatus_to_exitcode(wait()[1]))
        finally:
            _exit(0)
    close(report)
    setsid()
    chdir(order["cwd"])
    environ.clear()
    environ.update(order["env"])
    sys.argv[1:] = order["arguments"]
    return order["code"]


if __name__ == "__main__":
    line = socket.socket(fileno=int(sys.argv[1]))
    gc.disable()
    for module in sys.argv[2:]:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    exec(await_order(line), {"__name__": "__main__"})
