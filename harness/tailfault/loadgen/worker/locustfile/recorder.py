"""Turns Locust's request events into records, and knows of the requests that have not ended yet.

Locust says nothing of a request until it ends, so its two HTTP clients are watched from the start of each.
"""

import functools
import re
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from math import isfinite
from typing import Any
from weakref import WeakKeyDictionary

import gevent
from locust.clients import HttpSession
from locust.contrib.fasthttp import FastHttpSession

from tailfault.loadgen.complaints import presentable
from tailfault.loadgen.sockets import OUR_OWN_ERRORS
from tailfault.loadgen.worker.ledger import Ledger
from tailfault.records import Outcome

_QUERY = re.compile(r"\?[^\s'\")]+")
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
_MOST_CAUSES = 8


class Recorder:
    def __init__(self, ledger: Ledger, timeout_s: float, secrets: Sequence[str]) -> None:
        self.is_open = False
        """Requests are recorded only while it is, so not those of `init` or `quitting` listeners."""
        self.next_beat = 0.0
        self._ledger = ledger
        self._timeout_s = timeout_s
        self._secrets = secrets
        self._in_flight: dict[Any, float] = {}
        """When each greenlet sent the request that it waits for, oldest first."""
        self._sent: WeakKeyDictionary[Any, float | None] = WeakKeyDictionary()
        """When each sent the one that it has yet to report; None if that is on record as a timeout."""
        self._heard: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._stalls: deque[tuple[float, float]] = deque(maxlen=1000)
        for client in (HttpSession, FastHttpSession):
            setattr(client, "request", self._watched(client.request))  # noqa: B010

    def earliest_in_flight(self, now: float) -> float:
        return next(iter(self._in_flight.values()), now)

    def beat(self, now: float, next_beat: float) -> None:
        if now - self.next_beat > 0.001:
            self._stalls.append((now, now - self.next_beat))
        self.next_beat = next_beat
        for greenlet, sent in list(
            takewhile(lambda pair: now - pair[1] > self._timeout_s, self._in_flight.items())
        ):
            del self._in_flight[greenlet]
            self._sent[greenlet] = None
            self._record(sent, now, Outcome.TIMEOUT, "timed out waiting for an answer")

    def on_request(
        self,
        response_time: float | None = None,
        response_length: int | None = None,
        exception: object = None,
        response: object = None,
        **_: object,
    ) -> None:
        if not self.is_open:
            return
        greenlet = gevent.getcurrent()
        now = self._heard[greenlet] = time.monotonic()
        if response_time is None or not isfinite(response_time) or response_time < 0:
            self._record(now, now, Outcome.BAD_RESPONSE, "the user reported a request without a time")
            return
        latency_s = response_time / 1000
        sent = now - latency_s if response is None else self._sent.pop(greenlet, now - latency_s)
        if sent is None:
            return
        status = getattr(response, "status_code", None)
        status = status if isinstance(status, int) and 0 < status < 1000 else None
        outcome, message = _verdict(exception, status)
        if latency_s > self._timeout_s:
            outcome, message = Outcome.TIMEOUT, "the answer ended after the timeout"
        received = response_length if isinstance(response_length, int) and response_length >= 0 else None
        self._record(sent, sent + latency_s, outcome, message, status, received)

    def close(self, busy: Sequence[Any], reason: str) -> None:
        """`busy` holds the greenlets of users with clients of their own that are in the middle of a task."""
        now = time.monotonic()
        for sent in self._in_flight.values():
            self._record(sent, now, Outcome.INTERRUPTED, reason)
        for greenlet in busy:
            if greenlet not in self._in_flight:
                since = self._heard.get(greenlet, self._ledger.zero)
                self._record(since, now, Outcome.INTERRUPTED, f"{reason} while a user was in a task")
        self._in_flight.clear()
        self.is_open = False

    def safe(self, message: str) -> str:
        """A client's errors quote its URLs, and the keys that a locustfile puts there are unknown to us."""
        return presentable(_CREDENTIALS.sub("", _QUERY.sub("?REDACTED", message)), self._secrets)

    def _watched(self, request: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(request)
        def watched(*arguments: Any, **options: Any) -> Any:
            greenlet = gevent.getcurrent()
            if self.is_open:
                self._in_flight.pop(greenlet, None)
                self._in_flight[greenlet] = self._sent[greenlet] = time.monotonic()
            try:
                return request(*arguments, **options)
            except (gevent.GreenletExit, gevent.Timeout):
                if self._sent.pop(greenlet, None) and greenlet in self._in_flight:
                    sent, now = self._in_flight[greenlet], time.monotonic()
                    self._record(sent, now, Outcome.INTERRUPTED, "its user was stopped while it waited")
                raise
            finally:
                self._in_flight.pop(greenlet, None)

        return watched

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
        sent_in_run = max(sent, self._ledger.zero)
        stalls = takewhile(lambda stall: stall[0] > sent, reversed(self._stalls))
        lag_s = max(0.0, ended - self.next_beat, *(length_s for _, length_s in stalls))
        latency_s, said = ended - sent, message and self.safe(message)
        self._ledger.record_reported(
            sent_in_run, latency_s, min(lag_s, latency_s), outcome, said, status, received
        )


def _verdict(exception: object, status: int | None) -> tuple[Outcome, str | None]:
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
