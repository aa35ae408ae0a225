"""One run of a locustfile's users, under a runner of their own, as `locust --headless` would give them."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gevent
from locust.env import Environment
from locust.user.task import LOCUST_STATE_WAITING

from tailfault.loadgen.worker.ledger import Ledger
from tailfault.loadgen.worker.locustfile.discretion import Discretion
from tailfault.loadgen.worker.locustfile.loading import described
from tailfault.loadgen.worker.locustfile.recorder import WATCHED_USERS, Recorder
from tailfault.loadgen.worker.pipe import Message, Pipe
from tailfault.loadgen.worker.transport import join_master

_PULSE_S = 0.01
_BATCH_S = 0.125
_MOST_NOTICES = 5
_FAREWELL_S = 2.0
_LEAST_SHARE_OF_USERS = 0.9


class Run:
    def __init__(self, environment: Environment, order: Message, pipe: Pipe, discretion: Discretion) -> None:
        assert environment.runner
        self._environment = environment
        self._runner = environment.runner
        self._order = order
        self._pipe = pipe
        self._ledger = Ledger()
        self._discretion = discretion
        all_watched = all(issubclass(user, WATCHED_USERS) for user in environment.user_classes)
        self._knows_every_request = all_watched and not order["count_only"]
        self._recorder = Recorder(
            self._ledger, order["timeout_s"], discretion, order["count_only"], all_watched, self._on_left_out
        )
        self._left_out: set[str] = set()
        self._notices: set[str] = set()
        self._stopped = False
        events: Any = environment.events
        events.request.add_listener(self._recorder.on_request)
        events.user_error.add_listener(self._on_user_error)

    def report_to_master(self) -> None:
        """A second environment does that, so the locustfile never finds itself on a worker runner."""
        outward = Environment()
        join_master(outward, self._pipe)

        def count_users(data: Message, **_: object) -> None:
            data["user_classes_count"] = self._runner.user_classes_count

        ours: Any = self._environment.events
        theirs: Any = outward.events
        ours.request.add_listener(theirs.request.fire)
        theirs.report_to_master.add_listener(count_users)

    def stop(self) -> None:
        self._stopped = True

    def play(self, zero: float, duration_s: float) -> None:
        self._ledger.zero = self._recorder.next_beat = zero
        gevent.sleep(zero - time.monotonic())
        self._recorder.is_open = True
        self._runner.start(self._order["users"], self._order["spawn_rate"])
        spawning: Any = self._runner.spawning_greenlet
        self._keep_records(zero + duration_s, lambda: spawning.ready() and self._is_deserted())
        ended_s = time.monotonic() - zero
        deserted = ended_s < duration_s and not self._stopped
        users, left = self._order["users"], len(self._runner.user_greenlets)
        gone = f"{users - left} of its {users} users" if left else "all its users"
        if left < users and spawning.ready() and not (deserted or self._stopped):
            self._pipe.send({"type": "notice", "text": f"{self._order['name']}: {gone} stopped early."})
        # Each user may finish its task, so that a request under the last fault gets its true outcome.
        # We give up on them before the runner would, which kills them without a word.
        patience_s = self._order["timeout_s"] + 2 * _BATCH_S
        self._environment.stop_timeout = patience_s + _FAREWELL_S
        stopping = gevent.spawn(self._runner.stop)
        self._keep_records(time.monotonic() + patience_s, stopping.ready)
        now = time.monotonic()
        settled_s = self._settled_s(now) if self._stopped else now - zero
        self._recorder.close(self._busy(), "the run was stopped" if self._stopped else "the run ended")
        self._runner.user_greenlets.kill(block=False)
        self._report(settled_s, last=False)
        gevent.spawn(self._bid_farewell, stopping).join(_FAREWELL_S)
        if deserted:
            reason = (
                f"{gone} had stopped after {ended_s:.1f} s of {duration_s:g} s, as by StopUser or an"
                " error in on_start; keep them running to the end"
            )
            self._pipe.send({"type": "error", "message": reason})
        else:
            self._report(settled_s, last=True)

    def _is_deserted(self) -> bool:
        """A lighter load would pass for the one asked for. A user with a `fixed_count` may have one job."""
        users, left = self._order["users"], len(self._runner.user_greenlets)
        fixed = sum(user.fixed_count for user in self._environment.user_classes)
        return not left or left < _LEAST_SHARE_OF_USERS * (users - fixed)

    def _keep_records(self, until: float, is_done: Callable[[], bool]) -> None:
        next_batch = 0.0
        while not self._stopped and (now := time.monotonic()) < until:
            if is_done():
                return
            self._recorder.beat(now, now + _PULSE_S)
            if now >= next_batch:
                next_batch = now + _BATCH_S
                self._report(self._settled_s(now), last=False)
            gevent.sleep(_PULSE_S)

    def _busy(self) -> list[Any]:
        return [
            greenlet
            for greenlet in self._runner.user_greenlets
            for user in greenlet.args[:1]
            if not isinstance(user, WATCHED_USERS) and user._state != LOCUST_STATE_WAITING
        ]

    def _settled_s(self, now: float) -> float:
        """Another client's request is unknown until it ends, and by the timeout it should have."""
        settled = (
            self._recorder.earliest_in_flight(now)
            if self._knows_every_request
            else now - self._order["timeout_s"]
        )
        return max(0.0, settled - self._ledger.zero)

    def _report(self, settled_s: float, last: bool) -> None:
        state = {"type": "batch", "lags": [], "settled_s": settled_s, "last": last}
        self._pipe.send(state | self._ledger.take_batch())

    def _bid_farewell(self, stopping: Any) -> None:
        stopping.join()
        events: Any = self._environment.events
        events.quitting.fire(environment=self._environment, reverse=True)
        events.quit.fire(exit_code=0)

    def _on_left_out(self, request_type: str) -> None:
        if request_type not in self._left_out and len(self._left_out) < _MOST_NOTICES:
            self._left_out.add(request_type)
            text = (
                f"{self._order['name']}: Events of type {self._discretion.safe(request_type)} match no HTTP"
                " request and are left out. To count them, list the type in count_only."
            )
            self._pipe.send({"type": "notice", "text": text})

    def _on_user_error(self, exception: BaseException, **_: object) -> None:
        """Locust only logs it, and a task that always raises would look like a user that sends nothing."""
        text = self._discretion.safe(described(exception, Path(self._order["file"])))
        place = text.partition(": ")[0]
        if place not in self._notices and len(self._notices) < _MOST_NOTICES:
            self._notices.add(place)
            self._pipe.send(
                {"type": "notice", "text": f"{self._order['name']}: A task raised an error: {text}"}
            )
