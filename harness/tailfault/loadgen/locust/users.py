"""Scheduled workloads as Locust users. One user keeps a whole schedule, and never waits for an answer."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import gevent
from gevent.event import AsyncResult, Event
from locust import User, task
from locust.env import Environment
from locust.exception import CatchResponseError

from tailfault.loadgen.locust.internals import join_master, start_users
from tailfault.loadgen.worker.exchange import Exchange, RequestOrder
from tailfault.loadgen.worker.pipe import Pipe
from tailfault.loadgen.worker.sender import Sender
from tailfault.records import Outcome


class ScheduledUsers:
    """A user for each sender, spawned and waiting for the start: by a local runner, or by the master."""

    def __init__(self, senders: Sequence[Sender], to_master: Pipe | None) -> None:
        self._signal = AsyncResult()
        classes: list[type[User]] = [
            type(f"Workload{number}", (_ScheduledUser,), {"sender": sender, "signal": self._signal})
            for number, sender in enumerate(senders)
        ]
        environment = Environment(user_classes=classes, catch_exceptions=False)
        self._local_runner = None
        if to_master:
            join_master(environment, to_master)
        else:
            self._local_runner = environment.create_local_runner()
            start_users(self._local_runner, len(classes), spawn_rate=len(classes)).join()

    def start(self, zero: float, edges_s: Sequence[float]) -> None:
        self._signal.set((zero, edges_s))
        gevent.sleep(0)  # lets the users start before any further message is read

    def stop(self) -> None:
        """A master's workers stay, so that its web page gets their last figures."""
        if self._local_runner:
            gevent.spawn(self._local_runner.quit)


class _ScheduledUser(User):
    abstract = True
    fixed_count = 1

    sender: ClassVar[Sender]
    signal: ClassVar[AsyncResult]
    """Gives the run's zero and its edges."""

    @task
    def keep_schedule(self) -> None:
        zero, edges_s = self.signal.get()
        self.sender.start(zero, edges_s, partial(announce, self.environment, self.sender.order))
        Event().wait()  # the loop's watchers do the work, until the runner stops this user


def announce(environment: Environment, order: RequestOrder, exchange: Exchange) -> None:
    # Locust keeps a row for each distinct error, so it gets the outcome and not the server's words.
    failure = None if exchange.outcome is Outcome.OK else CatchResponseError(exchange.outcome.value)
    events: Any = environment.events
    events.request.fire(
        request_type=order.method,
        name=order.name,
        response_time=(exchange.ended - exchange.due) * 1000,
        response_length=exchange.answer.received,
        response=None,
        context={},
        exception=failure,
    )
    stream = exchange.answer.stream
    if stream and stream.first_token_s is not None:
        # Straight into a row of its own, since an event would count as a second request.
        environment.stats.get(order.name, "TTFT").log(round((stream.first_token_s - exchange.due) * 1000), 0)
