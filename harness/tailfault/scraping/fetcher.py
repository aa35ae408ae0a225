"""The process that fetches one endpoint's page on a beat, and passes on only the lines that are wanted.

It needs the standard library alone, so a node needs nothing installed. It follows no redirect and uses no
proxy. Its messages never repeat a request or an answer, either of which may hold a secret.
"""

import contextlib
import http.client
import os
import queue
import re
import signal
import socket
import ssl
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

from tailfault.wire.clock import ReadClock, read_clock
from tailfault.wire.codec import BadMessage
from tailfault.wire.lines import Reader, send
from tailfault.wire.messages import Message, Order
from tailfault.workloads.certificates import Certificates

MAX_PAGE_BYTES = 32_000_000
MAX_LINES = 2_000
MAX_LINE_BYTES = 16_000

PART_OF_A_HISTOGRAM = re.compile(r"_(sum|count|bucket)$")

Wanted = Mapping[str, Sequence[Sequence[str]]]
"""For each metric, alternatives; a line is wanted if it holds every text of one of them."""


class Scraped(Message):
    at: float
    lines: Sequence[str] = ()
    problem: str | None = None
    status: int | None = None
    """The HTTP status, if that is the problem."""


class OpenEndpoint(Order[Scraped]):
    """Its first order, which it answers with one scrape. Any number of `ReadClock`s may follow."""

    address: tuple[str, int]
    tls_name: str | None
    certificates: Certificates
    request: str
    timeout_s: float
    wanted: Wanted


class StartScraping(Order[None]):
    """Its last order. A `Scraped` follows for each beat."""

    interval_s: float


class Unreadable(Exception):
    def __init__(self, why: str, status: int | None = None) -> None:
        super().__init__(why)
        self.status = status


def wanted_lines(page: bytes, wanted: Wanted) -> list[str]:
    """With their TYPE lines. One pass of a pattern costs far less than parsing the whole page."""
    names = {*wanted, *(PART_OF_A_HISTOGRAM.sub("", name).removesuffix("_total") for name in wanted)}
    either = "|".join(map(re.escape, sorted(names)))
    pattern = rf"\n[ \t]*(#[ \t]+TYPE[ \t]+)?({either})[ \t{{][^\n]*".encode()
    lines = []
    for found in re.finditer(pattern, b"\n" + page.removeprefix(b"\xef\xbb\xbf")):
        line = found[0].decode(errors="replace").strip()
        alternatives = wanted.get(found[2].decode(), ())
        if found[1] or any(all(text in line for text in texts) for texts in alternatives):
            lines.append(line)
            if len(line) > MAX_LINE_BYTES:
                raise Unreadable(f"a line is longer than the limit of {MAX_LINE_BYTES:,} characters")
            if len(lines) > MAX_LINES:
                raise Unreadable(f'more than {MAX_LINES:,} lines match; narrow them with label="value"')
    return lines


class Fetcher:
    def __init__(self, order: OpenEndpoint) -> None:
        self._order = order
        self._tls = order.certificates.context() if order.tls_name else None
        self._socket: socket.socket | None = None

    def scrape(self) -> Scraped:
        try:
            at, page = self._fetch()
            return Scraped(at, wanted_lines(page, self._order.wanted))
        except (Unreadable, OSError, http.client.HTTPException, ValueError) as error:
            self._disconnect()
            return Scraped(time.monotonic(), problem=_cause(error), status=getattr(error, "status", None))

    def _fetch(self) -> tuple[float, bytes]:
        with _within(self._order.timeout_s):
            if self._socket:
                # The server may have closed a connection that lay idle.
                with contextlib.suppress(ConnectionError, ssl.SSLError):
                    return self._ask(self._socket)
                self._disconnect()
            self._socket = socket.create_connection(self._order.address)
            if self._tls:
                self._socket = self._tls.wrap_socket(self._socket, server_hostname=self._order.tls_name)
            return self._ask(self._socket)

    def _ask(self, connection: socket.socket) -> tuple[float, bytes]:
        connection.sendall(self._order.request.encode())
        with http.client.HTTPResponse(connection, method="GET") as answer:
            answer.begin()
            at = time.monotonic()
            if answer.status != 200:
                raise Unreadable(f"it answered HTTP {answer.status}", answer.status)
            if answer.getheader("Content-Encoding", "identity").lower() != "identity":
                raise Unreadable("it compressed its page, though it was asked not to")
            page = answer.read(MAX_PAGE_BYTES + 1)
            if len(page) > MAX_PAGE_BYTES:
                raise Unreadable(f"its page is larger than the limit of {MAX_PAGE_BYTES // 10**6} MB")
            if answer.length:
                raise http.client.IncompleteRead(b"")
            if answer.will_close:
                self._disconnect()
        return at, page

    def _disconnect(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None


def _cause(error: Exception) -> str:
    if isinstance(error, Unreadable):
        return str(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); see `ca_file`"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({(error.reason or 'no reason given').lower().replace('_', ' ')})"
    if isinstance(error, OSError):
        return (error.strerror or "it closed the connection").lower()
    return "its answer was cut short" if isinstance(error, http.client.IncompleteRead) else "it spoke no HTTP"


@contextlib.contextmanager
def _within(limit_s: float) -> Iterator[None]:
    """A socket's own timeout starts afresh with each byte, so it would never end an answer that trickles."""

    def give_up(*_: object) -> NoReturn:
        raise Unreadable(f"it did not answer in full within {limit_s:g} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, limit_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _listen(orders: queue.SimpleQueue[Message]) -> NoReturn:
    """Ends the process when its input closes, even in the middle of a scrape."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
    reader: Reader[Message] = Reader([OpenEndpoint, ReadClock, StartScraping])
    try:
        while True:
            orders.put(reader.receive())
    except (EOFError, OSError):
        os._exit(0)
    except BadMessage as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)


def main() -> None:
    orders: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(orders,), daemon=True).start()
    order = orders.get()
    assert isinstance(order, OpenEndpoint)
    fetcher = Fetcher(order)
    send(fetcher.scrape())
    while isinstance(order := orders.get(), ReadClock):
        send(read_clock(order))
    assert isinstance(order, StartScraping)
    while True:
        began = time.monotonic()
        send(fetcher.scrape())
        # A slow scrape skips beats, and so a struggling server is never asked twice in a row.
        time.sleep(order.interval_s - (time.monotonic() - began) % order.interval_s)


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        main()
    os._exit(0)
