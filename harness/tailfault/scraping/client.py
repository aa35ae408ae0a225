"""The HTTP client for all that tailfault asks of Prometheus: an exporter's page, and a server's range query.

It needs the standard library alone, follows no redirect and uses no proxy. Its messages never repeat a
request or an answer, either of which may hold a secret.
"""

import contextlib
import http.client
import io
import socket
import ssl
import time
from typing import Any, NamedTuple, cast

MAX_ANSWER_BYTES = 32_000_000

_MOST_REFUSAL_BYTES = 64_000


class Unreadable(Exception):
    """The message says why, as a clause about the server."""


class TooLarge(Unreadable):
    def __init__(self) -> None:
        super().__init__(f"its answer is larger than the limit of {MAX_ANSWER_BYTES // 10**6} MB")


class ErrorStatus(Unreadable):
    """Any status but 200, a redirect included."""

    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(f"it answered HTTP {status}")
        self.status, self.body = status, body


class Fetched(NamedTuple):
    at: float
    """When its head came, by `time.monotonic()`."""
    body: bytes


class PrometheusClient:
    """One connection, kept between requests."""

    def __init__(
        self, address: tuple[str, int], tls_name: str | None, tls: ssl.SSLContext | None, how_to_trust: str
    ) -> None:
        """`how_to_trust` is the advice for a certificate that cannot be verified."""
        self._address, self._tls_name, self._tls = address, tls_name, tls
        self._how_to_trust = how_to_trust
        self._socket: socket.socket | None = None

    def get(self, request: bytes, limit_s: float, since: float | None = None) -> Fetched:
        """Sends a GET's whole head. The time limit runs from `since`, or else from now. Raises Unreadable."""
        deadline = (time.monotonic() if since is None else since) + limit_s
        try:
            return self._get(request, deadline)
        except Unreadable:
            self.close()
            raise
        except (OSError, http.client.HTTPException, ValueError) as error:
            self.close()
            raise Unreadable(self._cause(error, limit_s)) from None

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None

    def _get(self, request: bytes, deadline: float) -> Fetched:
        if self._socket:
            # The server may have closed a connection that lay idle.
            with contextlib.suppress(ConnectionError, ssl.SSLError):
                return self._exchange(self._socket, request, deadline)
            self.close()
        self._socket = _connect(self._address, deadline)
        if self._tls:
            self._socket.settimeout(_left_s(deadline))
            self._socket = self._tls.wrap_socket(self._socket, server_hostname=self._tls_name)
        return self._exchange(self._socket, request, deadline)

    def _exchange(self, connection: socket.socket, request: bytes, deadline: float) -> Fetched:
        connection.settimeout(_left_s(deadline))
        connection.sendall(request)
        reader = cast(socket.socket, _ReaderUntil(connection, deadline))
        with http.client.HTTPResponse(reader, method="GET") as answer:
            answer.begin()
            at = time.monotonic()
            if answer.status != 200:
                raise ErrorStatus(answer.status, _explanation(answer))
            if answer.getheader("Content-Encoding", "identity").lower() != "identity":
                raise Unreadable("it compressed its answer, though it was asked not to")
            body = answer.read(MAX_ANSWER_BYTES + 1)
            if len(body) > MAX_ANSWER_BYTES:
                raise TooLarge
            if answer.length:
                raise http.client.IncompleteRead(b"")
            if answer.will_close:
                self.close()
        return Fetched(at, body)

    def _cause(self, error: Exception, limit_s: float) -> str:
        match error:
            case TimeoutError():
                return f"it did not answer in full within {limit_s:g} s"
            case ssl.SSLCertVerificationError():
                return f"its certificate is not trusted ({error.verify_message}); {self._how_to_trust}"
            case ssl.SSLError():
                return f"TLS failed ({(error.reason or 'no reason given').lower().replace('_', ' ')})"
            case OSError():
                return (error.strerror or "it closed the connection").lower()
            case http.client.IncompleteRead():
                return "its answer was cut short"
        return "it spoke no HTTP"


class _ReaderUntil(io.RawIOBase):
    """A socket's own timeout starts afresh with each byte, so it would never end an answer that trickles."""

    def __init__(self, connection: socket.socket, deadline: float) -> None:
        self._connection, self._deadline = connection, deadline

    def makefile(self, mode: str) -> io.BufferedReader:
        """All that `HTTPResponse` asks of a socket."""
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._connection.settimeout(_left_s(self._deadline))
        return self._connection.recv_into(buffer)


def _connect(address: tuple[str, int], deadline: float) -> socket.socket:
    """`create_connection` would give each of a host's addresses the whole time anew."""
    failure = OSError()
    for family, kind, protocol, _, target in socket.getaddrinfo(*address, type=socket.SOCK_STREAM):
        try:
            with contextlib.ExitStack() as unconnected:
                connection = unconnected.enter_context(socket.socket(family, kind, protocol))
                connection.settimeout(_left_s(deadline))
                connection.connect(target)
                unconnected.pop_all()
                return connection
        except OSError as error:
            failure = error
    raise failure


def _explanation(answer: http.client.HTTPResponse) -> bytes:
    """The status is the news, whatever becomes of the body."""
    try:
        return answer.read(_MOST_REFUSAL_BYTES)
    except (OSError, http.client.HTTPException):
        return b""


def _left_s(deadline: float) -> float:
    if (left_s := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left_s
