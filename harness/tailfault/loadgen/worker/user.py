"""A workload as a Locust user. One user keeps its whole schedule, and never waits for an answer."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from gevent.event import AsyncResult, Event
from locust import User, task
from locust.env import Environment
from locust.exception import CatchResponseError

from tailfault.loadgen.worker.exchange import Exchange, Order
from tailfault.loadgen.worker.sender import Sender
from tailfault.records import Outcome


class ScheduledUser(User):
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


def announce(environment: Environment, order: Order, exchange: Exchange) -> None:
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


def user_classes(senders: Sequence[Sender], signal: AsyncResult) -> list[type[User]]:
    return [
        type(f"Workload{number}", (ScheduledUser,), {"sender": sender, "signal": signal})
        for number, sender in enumerate(senders)
    ]
