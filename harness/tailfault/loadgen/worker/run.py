"""One run of the load inside a Locust environment: it reports in batches, and confesses its own lag."""

import gc
import time
from collections.abc import Sequence
from math import inf

import gevent
from gevent.event import AsyncResult
from locust.env import Environment
from locust.runners import Runner

from tailfault.loadgen.worker.alarm import make_alarm
from tailfault.loadgen.worker.ledger import Ledger
from tailfault.loadgen.worker.pipe import Pipe
from tailfault.loadgen.worker.sender import Sender
from tailfault.loadgen.worker.transport import join_master
from tailfault.loadgen.worker.user import user_classes

_PULSE_S = 0.01
_BATCH_S = 0.125


def _run_alone(environment: Environment) -> Runner:
    runner, users = environment.create_local_runner(), len(environment.user_classes)
    runner.start(users, spawn_rate=users)
    if runner.spawning_greenlet is not None:
        runner.spawning_greenlet.join()
    return runner


class Run:
    def __init__(
        self, senders: Sequence[Sender], ledger: Ledger, duration_s: float, pipe: Pipe, has_master: bool
    ) -> None:
        self._senders = senders
        self._ledger = ledger
        self._duration_s = duration_s
        self._pipe = pipe
        self._has_master = has_master
        self._pulse = make_alarm(self._beat)
        self._next_beat = 0.0
        self._next_batch = 0.0
        self._worst_lag_s = 0.0
        self._over = False
        self._signal = AsyncResult()
        environment = Environment(user_classes=user_classes(senders, self._signal), catch_exceptions=False)
        self._runner = join_master(environment, pipe) if has_master else _run_alone(environment)
        # A collection would stall the loop for milliseconds, so requests are built to need none.
        gc.collect()
        gc.disable()

    def start(self, zero: float, edges_s: Sequence[float]) -> None:
        self._ledger.zero = zero
        self._signal.set((zero, edges_s))
        self._next_beat = self._next_batch = time.monotonic()
        self._pulse.set(self._next_beat)
        gevent.sleep(0)  # lets the users start before any further message is read

    def stop(self) -> None:
        if self._over:
            return
        now = time.monotonic()
        settled_s = self._settled_s(now)
        self._over = True
        self._pulse.close()
        for sender in self._senders:
            sender.stop(now)
        self._report(now, settled_s)
        if not self._has_master:  # a master's workers stay, so that its web page gets their last figures
            gevent.spawn(self._runner.quit)

    def _beat(self) -> None:
        """Measures the loop's lag even when no request is due, since answers are stamped on the same loop."""
        now = time.monotonic()
        if now >= self._ledger.zero:
            self._worst_lag_s = max(self._worst_lag_s, now - max(self._next_beat, self._ledger.zero))
        elapsed = now - self._ledger.zero >= self._duration_s
        if elapsed and all(sender.unsettled_s == inf for sender in self._senders):
            self.stop()
            return
        self._next_beat = now + _PULSE_S
        self._pulse.set(self._next_beat)
        if now >= self._next_batch:
            self._next_batch = now + _BATCH_S
            self._report(now, self._settled_s(now))

    def _settled_s(self, now: float) -> float:
        return max(0.0, min(now - self._ledger.zero, *(sender.unsettled_s for sender in self._senders)))

    def _report(self, now: float, settled_s: float) -> None:
        lag_s = max(self._worst_lag_s, *(sender.worst_lag_s for sender in self._senders))
        self._worst_lag_s = 0.0
        for sender in self._senders:
            sender.worst_lag_s = 0.0
        at_s = now - self._ledger.zero
        lags = [(at_s, lag_s * 1000)] if at_s >= 0 else []
        state = {"type": "batch", "lags": lags, "settled_s": settled_s, "last": self._over}
        self._pipe.send(state | self._ledger.take_batch())
