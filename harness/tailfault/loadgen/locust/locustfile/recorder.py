"""Turns Locust's request events into records, and knows of the requests that have not ended yet.

Locust says nothing of a request until it ends, so its two HTTP clients are watched from the start of each.
"""

import functools
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import isfinite
from typing import Any
from weakref import WeakKeyDictionary

import gevent
from locust import FastHttpUser, HttpUser

from tailfault.loadgen.locust.internals import response_of, user_of, wrap_http_clients
from tailfault.loadgen.locust.locustfile.redactor import Redactor
from tailfault.loadgen.sockets import OUR_OWN_ERRORS
from tailfault.loadgen.worker.records import RecordBuffer
from tailfault.records import Outcome

WATCHED_USERS = (HttpUser, FastHttpUser)

_MOST_CAUSES = 8
_STOPPED = "its user was stopped while it waited"


@dataclass(eq=False)
class _Flight:
    """A watched request, from its start to its event."""

    sent: float
    greenlet: Any
    options: Mapping[str, Any]
    on_record: bool = False


class EventRecorder:
    def __init__(
        self,
        records: RecordBuffer,
        timeout_s: float,
        redactor: Redactor,
        counted: Sequence[str],
        all_watched: bool,
        on_left_out: Callable[[str], None],
    ) -> None:
        """`counted` holds the request types and names that count, if the workload chooses any."""
        self.is_open = False
        """Requests are recorded only while it is, so not those of `init` or `quitting` listeners."""
        self.next_beat = 0.0
        self._records = records
        self._timeout_s = timeout_s
        self._redactor = redactor
        self._counted = counted
        self._all_watched = all_watched
        self._on_left_out = on_left_out
        self._in_flight: dict[_Flight, None] = {}
        """Those whose answer has not ended, oldest first."""
        self._calling: dict[Any, _Flight] = {}
        self._heard: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._heard_elsewhere = 0.0
        """When a greenlet that is no user's own last reported. It may work for any of them."""
        self._stalls: deque[tuple[float, float]] = deque(maxlen=1000)
        wrap_http_clients(self._watched, self._watched_exit)

    def earliest_in_flight(self, now: float) -> float:
        return next((flight.sent for flight in self._in_flight), now)

    def beat(self, now: float, next_beat: float) -> None:
        if now - self.next_beat > 0.001:
            self._stalls.append((now, now - self.next_beat))
        self.next_beat = next_beat
        for flight in list(takewhile(lambda flight: now - flight.sent > self._timeout_s, self._in_flight)):
            self._end(flight, Outcome.TIMEOUT, "timed out waiting for an answer")

    def on_request(
        self,
        response_time: float | None = None,
        response_length: int | None = None,
        exception: object = None,
        response: object = None,
        request_type: object = None,
        name: object = None,
        **_: object,
    ) -> None:
        if not self.is_open:
            return
        greenlet = gevent.getcurrent()
        now = self._heard[greenlet] = time.monotonic()
        user = user_of(greenlet)
        if user is None:
            self._heard_elsewhere = now
        flight = None if response is None else _flight_of(response) or self._calling.get(greenlet)
        if flight and not self._claim(flight):
            return
        if self._counted:
            if request_type not in self._counted and name not in self._counted:
                return
        elif not flight and (self._all_watched or isinstance(user, WATCHED_USERS)):
            self._on_left_out(str(request_type))
            return
        if exception:
            self._redactor.read_failure(flight.options if flight else {}, response)
        if response_time is None or not isfinite(response_time) or response_time < 0:
            self._record(now, now, Outcome.BAD_RESPONSE, "the user reported a request without a time")
            return
        latency_s = response_time / 1000
        sent = flight.sent if flight else now - latency_s
        status = _status(response)
        outcome, message = _outcome_of(exception, status)
        if latency_s > self._timeout_s:
            outcome, message = Outcome.TIMEOUT, "the answer ended after the timeout"
        received = response_length if isinstance(response_length, int) and response_length >= 0 else None
        self._record(sent, sent + latency_s, outcome, message, status, received)

    def close(self, busy: Sequence[Any], reason: str) -> None:
        """`busy` holds the greenlets of users with clients of their own that are in the middle of a task."""
        now = time.monotonic()
        waiting = {flight.greenlet for flight in self._in_flight}
        for flight in list(self._in_flight):
            self._end(flight, Outcome.INTERRUPTED, reason)
        for greenlet in busy:
            if greenlet not in waiting:
                since = max(self._heard.get(greenlet, 0.0), self._heard_elsewhere)
                since = since or max(self._records.zero, now - self._timeout_s)
                self._record(since, now, Outcome.INTERRUPTED, f"{reason} while a user was in a task")
        self.is_open = False

    def _watched(self, request: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(request)
        def watched(session: object, *arguments: Any, **options: Any) -> Any:
            url = arguments[1] if len(arguments) > 1 else options.get("url")
            self._redactor.read_call(session, url, options)
            if not self.is_open:
                return request(session, *arguments, **options)
            greenlet = gevent.getcurrent()
            outer = self._calling.get(greenlet)  # as when an auth hook fetches a token
            flight = self._calling[greenlet] = _Flight(time.monotonic(), greenlet, options)
            self._in_flight[flight] = None
            streams_on = False
            try:
                answer = request(session, *arguments, **options)
                if options.get("catch_response"):
                    response_of(answer).tailfault_flight = flight
                    streams_on = bool(options.get("stream"))
                return answer
            except (gevent.GreenletExit, gevent.Timeout):
                self._end(flight, Outcome.INTERRUPTED, _STOPPED)
                raise
            finally:
                del self._calling[greenlet]
                if outer:
                    self._calling[greenlet] = outer
                if not streams_on:
                    self._in_flight.pop(flight, None)

        return watched

    def _watched_exit(self, leave: Callable[..., Any]) -> Callable[..., Any]:
        """Locust fires no event for a `with` block that an error ends, as when its stream breaks."""

        def watched_exit(block: Any, kind: object, error: BaseException | None, trace: object) -> Any:
            response = response_of(block)
            try:
                return leave(block, kind, error, trace)
            finally:
                if flight := _flight_of(response):
                    if isinstance(error, gevent.GreenletExit):
                        self._end(flight, Outcome.INTERRUPTED, _STOPPED)
                    elif error is not None:
                        self._redactor.read_failure(flight.options, response)
                        self._end(flight, *_outcome_of(error, _status(response)), _status(response))
                    self._claim(flight)
                    response.tailfault_flight = None

        return watched_exit

    def _claim(self, flight: _Flight) -> bool:
        """Whether it has yet to be recorded, which is then the caller's job."""
        self._in_flight.pop(flight, None)
        was_on_record, flight.on_record = flight.on_record, True
        return not was_on_record

    def _end(self, flight: _Flight, outcome: Outcome, message: str | None, status: int | None = None) -> None:
        if self._claim(flight) and self.is_open:
            self._record(flight.sent, time.monotonic(), outcome, message, status)

    def _record(
        self,
        sent: float,
        ended: float,
        outcome: Outcome,
        message: str | None,
        status: int | None = None,
        received: int | None = None,
    ) -> None:
        """Its lag is the longest that this process stalled meanwhile, which its latency may include."""
        sent_in_run = max(sent, self._records.zero)
        stalls = takewhile(lambda stall: stall[0] > sent, reversed(self._stalls))
        lag_s = max(0.0, ended - self.next_beat, *(length_s for _, length_s in stalls))
        latency_s, said = ended - sent, message and self._redactor.safe(message)
        self._records.record_reported(
            sent_in_run, latency_s, min(lag_s, latency_s), outcome, said, status, received
        )


def _flight_of(response: object) -> _Flight | None:
    return getattr(response, "tailfault_flight", None)


def _status(response: object) -> int | None:
    status = getattr(response, "status_code", None)
    return status if isinstance(status, int) and 0 < status < 1000 else None


def _outcome_of(exception: object, status: int | None) -> tuple[Outcome, str | None]:
    if not exception:
        return Outcome.OK, None
    if status and status >= 400:
        return Outcome.HTTP_ERROR, f"HTTP {status}"
    causes = list(_causes(exception))
    message = str(causes[-1] if causes else exception) or type(exception).__name__
    numbers = {cause.errno for cause in causes if isinstance(cause, OSError)}
    if numbers & OUR_OWN_ERRORS:
        return Outcome.NOT_SENT, f"the generator could not open a socket: {message}"
    for kinds, outcome in (
        ((TimeoutError, gevent.Timeout), Outcome.TIMEOUT),
        (ssl.SSLError, Outcome.TLS_ERROR),
        (ConnectionRefusedError, Outcome.CONNECT_ERROR),
        (ConnectionError, Outcome.CONNECTION_LOST),
    ):
        if any(isinstance(cause, kinds) for cause in causes):
            return outcome, message
    if status is None and any(isinstance(cause, OSError) for cause in causes):
        return Outcome.CONNECT_ERROR, message
    return Outcome.BAD_RESPONSE, message


def _causes(error: object) -> Iterator[BaseException]:
    """From the outermost in. Each library wraps the socket's error in its own."""
    for _ in range(_MOST_CAUSES):
        if not isinstance(error, BaseException):
            return
        yield error
        error = getattr(error, "original", None) or error.__cause__ or error.__context__
