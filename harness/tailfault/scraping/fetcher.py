"""The process that fetches one endpoint's page on a beat, and passes on only the lines that are wanted.

It needs the standard library alone, so a node needs nothing installed.
"""

import contextlib
import os
import queue
import re
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import NoReturn

from tailfault.scraping.client import ErrorStatus, PrometheusClient, Unreadable
from tailfault.wire.clock import ReadClock, read_clock
from tailfault.wire.codec import BadMessage
from tailfault.wire.lines import Reader, send
from tailfault.wire.messages import Message, Order
from tailfault.workloads.certificates import Certificates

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


def _scrape(client: PrometheusClient, order: OpenEndpoint) -> Scraped:
    try:
        at, page = client.get(order.request.encode(), order.timeout_s)
        return Scraped(at, wanted_lines(page, order.wanted))
    except Unreadable as error:
        status = error.status if isinstance(error, ErrorStatus) else None
        return Scraped(time.monotonic(), problem=str(error), status=status)


def _listen(orders: queue.SimpleQueue[Message]) -> NoReturn:
    """Ends the process when its input closes, even in the middle of a scrape."""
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
    endpoint = orders.get()
    assert isinstance(endpoint, OpenEndpoint)
    tls = endpoint.certificates.context() if endpoint.tls_name else None
    client = PrometheusClient(endpoint.address, endpoint.tls_name, tls, "see `ca_file`")
    send(_scrape(client, endpoint))
    while isinstance(order := orders.get(), ReadClock):
        send(read_clock(order))
    assert isinstance(order, StartScraping)
    while True:
        began = time.monotonic()
        send(_scrape(client, endpoint))
        # A slow scrape skips beats, and so a struggling server is never asked twice in a row.
        time.sleep(order.interval_s - (time.monotonic() - began) % order.interval_s)


if __name__ == "__main__":
    with contextlib.suppress(BrokenPipeError):
        main()
    os._exit(0)
