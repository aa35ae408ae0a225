"""One run of a locustfile's users, under a runner of their own, as `locust --headless` would give them."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gevent
from locust.env import Environment

from tailfault.loadgen.locust import internals
from tailfault.loadgen.locust.locustfile.loading import described
from tailfault.loadgen.locust.locustfile.recorder import WATCHED_USERS, EventRecorder
from tailfault.loadgen.locust.locustfile.redactor import Redactor
from tailfault.loadgen.messages import ImportLocustfile, Notice, SetEnd
from tailfault.loadgen.worker.pipe import Pipe
from tailfault.loadgen.worker.records import RecordBuffer
from tailfault.loadgen.worker.session import BATCH_S, BEAT_S
from tailfault.wire.messages import Failure

_MOST_NOTICES = 5
_QUITTING_S = 2.0
_LEAST_SHARE_OF_USERS = 0.9
_WAIT_FOR_WORD_S = 20.0
"""Users can't be paused, so they go on for this long past an end that is not final."""


class LocustfileRun:
    def __init__(
        self, environment: Environment, order: ImportLocustfile, pipe: Pipe, redactor: Redactor
    ) -> None:
        assert environment.runner
        self._environment = environment
        self._runner = environment.runner
        self._order = order
        self._pipe = pipe
        self._records = RecordBuffer()
        self._redactor = redactor
        all_watched = all(issubclass(user, WATCHED_USERS) for user in environment.user_classes)
        self._knows_every_request = all_watched and not order.count_only
        self._recorder = EventRecorder(
            self._records, order.timeout_s, redactor, order.count_only, all_watched, self._on_left_out
        )
        self._left_out: set[str] = set()
        self._notices: set[str] = set()
        self._end = SetEnd(0.0, is_final=False)
        self._stopped = False
        events: Any = environment.events
        events.request.add_listener(self._recorder.on_request)
        events.user_error.add_listener(self._on_user_error)

    def load(self, has_master: bool) -> None:
        if has_master:
            internals.report_to_master(self._runner, self._pipe)

    def set_end(self, end: SetEnd) -> None:
        self._end = end

    def start(self, zero: float, edges_s: Sequence[float]) -> None:
        playing = gevent.spawn(self._play, zero)
        playing.link_exception(lambda failed: self._fail(repr(failed.exception)))

    def stop(self) -> None:
        self._stopped = True

    def _play(self, zero: float) -> None:
        self._records.zero = self._recorder.next_beat = zero
        gevent.sleep(zero - time.monotonic())
        self._recorder.is_open = True
        spawning = internals.start_users(self._runner, self._order.users, self._order.spawn_rate)
        self._keep_records(
            lambda: self._is_past_the_end() or (spawning.ready() and self._has_too_few_users())
        )
        ended_s, end = time.monotonic() - zero, self._end
        cut_short = not (self._is_past_the_end() or self._stopped)
        abandoned = not (cut_short or self._stopped or end.is_final)
        users, left = self._order.users, self._runner.user_count
        gone = f"{users - left} of its {users} users" if left else "all its users"
        if left < users and spawning.ready() and not (cut_short or self._stopped):
            self._notify(f"{gone} stopped early.")
        # Each user may finish its task, so that a request under the last fault gets its true outcome.
        # We give up on them before the runner would, which kills them without a word.
        patience_s = self._order.timeout_s + 2 * BATCH_S
        stopping = internals.stop_users(self._runner, patience_s + _QUITTING_S)
        given_up = time.monotonic() + patience_s
        self._keep_records(lambda: stopping.ready() or time.monotonic() >= given_up)
        now = time.monotonic()
        settled_s = self._settled_s(now) if self._stopped else now - zero
        self._recorder.close(self._busy(), "the run was stopped" if self._stopped else "the run ended")
        internals.kill_users(self._runner)
        self._report(settled_s, last=False)
        gevent.spawn(self._quit, stopping).join(_QUITTING_S)
        if cut_short:
            self._fail(
                f"{gone} had stopped after {ended_s:.1f} s of {end.at_s:g} s, as by StopUser or an"
                " error in on_start; keep them running to the end"
            )
        elif abandoned:
            self._fail(
                f"it heard nothing from the controller for {_WAIT_FOR_WORD_S:g} s, and stopped its users"
            )
        else:
            self._report(settled_s, last=True)

    def _is_past_the_end(self) -> bool:
        end_s = self._end.at_s + (0 if self._end.is_final else _WAIT_FOR_WORD_S)
        return time.monotonic() - self._records.zero >= end_s

    def _has_too_few_users(self) -> bool:
        """A lighter load would pass for the one asked for. A user with a `fixed_count` may have one job."""
        users, left = self._order.users, self._runner.user_count
        fixed = sum(user.fixed_count for user in self._environment.user_classes)
        return not left or left < _LEAST_SHARE_OF_USERS * (users - fixed)

    def _keep_records(self, is_done: Callable[[], bool]) -> None:
        next_batch = 0.0
        while not (self._stopped or is_done()):
            now = time.monotonic()
            self._recorder.beat(now, now + BEAT_S)
            if now >= next_batch:
                next_batch = now + BATCH_S
                self._report(self._settled_s(now), last=False)
            gevent.sleep(BEAT_S)

    def _busy(self) -> list[Any]:
        busy = internals.users_in_a_task(self._runner)
        return [greenlet for greenlet, user in busy.items() if not isinstance(user, WATCHED_USERS)]

    def _settled_s(self, now: float) -> float:
        """Another client's request is unknown until it ends, and by the timeout it should have."""
        settled = (
            self._recorder.earliest_in_flight(now)
            if self._knows_every_request
            else now - self._order.timeout_s
        )
        return max(0.0, settled - self._records.zero)

    def _report(self, settled_s: float, last: bool) -> None:
        self._pipe.send(self._records.take_batch(settled_s, last))

    def _notify(self, text: str) -> None:
        self._pipe.send(Notice(f"{self._order.name}: {text}"))

    def _fail(self, reason: str) -> None:
        self._pipe.send(Failure(reason))

    def _quit(self, stopping: Any) -> None:
        stopping.join()
        events: Any = self._environment.events
        events.quitting.fire(environment=self._environment, reverse=True)
        events.quit.fire(exit_code=0)

    def _on_left_out(self, request_type: str) -> None:
        if request_type not in self._left_out and len(self._left_out) < _MOST_NOTICES:
            self._left_out.add(request_type)
            self._notify(
                f"Events of type {self._redactor.safe(request_type)} match no HTTP request and are left out."
                " To count them, list the type in count_only."
            )

    def _on_user_error(self, exception: BaseException, **_: object) -> None:
        """Locust only logs it, and a task that always raises would look like a user that sends nothing."""
        text = self._redactor.safe(described(exception, Path(self._order.file)))
        place = text.partition(": ")[0]
        if place not in self._notices and len(self._notices) < _MOST_NOTICES:
            self._notices.add(place)
            self._notify(f"A task raised an error: {text}")
