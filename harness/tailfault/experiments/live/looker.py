"""The process that analyses a run while it plays. It gives way to everything that the run measures."""

import contextlib
import importlib
import os
import queue
import threading
from pathlib import Path

from tailfault.experiments.live.messages import Look, Looked, StartLooking
from tailfault.wire.lines import Reader, send
from tailfault.wire.messages import Message

_NICENESS = 10
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "ARROW_IO_THREADS")


def main() -> None:
    _give_way()
    orders: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(orders,), daemon=True).start()
    start = orders.get()
    assert isinstance(start, StartLooking)

    from tailfault.analysis.standing import standing
    from tailfault.store.reader import UnsealedFolder

    folder, rule = UnsealedFolder(Path(start.folder)), start.rule
    own_standing = importlib.import_module(rule.module).standing if rule else None
    while True:
        orders.get()
        run = folder.read()
        found = own_standing(run, rule.argument) if rule and own_standing else standing(run)
        send(Looked(found.model_dump()))


def _give_way() -> None:
    """Before any thread starts or numpy loads. Not SCHED_IDLE, which a CPU hog would starve."""
    os.environ.update(dict.fromkeys(_THREAD_COUNTS, "1"))
    os.nice(_NICENESS)
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    # Many kernels share the CPU out among sessions before processes.
    if os.getsid(0) == os.getpid():
        with contextlib.suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(os.nice(0)))


def _listen(orders: queue.SimpleQueue[Message]) -> None:
    """On a thread of its own, so that the process ends with the controller even in the middle of a look."""
    reader = Reader[Message]([StartLooking, Look])
    try:
        while True:
            orders.put(reader.receive())
    finally:
        os._exit(0)


if __name__ == "__main__":
    main()
