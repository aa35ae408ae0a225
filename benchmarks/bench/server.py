"""The one server that every tool meets. It keeps its own record of when things really happened.

It shares no code with the product. Arrivals carry the kernel's stamp, and tokens the instant of their write.
"""

import contextlib
import gc
import heapq
import json
import multiprocessing
import resource
import select
import socket
import struct
import time
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from multiprocessing.connection import Connection
from typing import Any

import httptools

_SO_TIMESTAMPNS = 35
_STAMP = struct.Struct("qq")
_OK = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}"
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_WORDS = ("The", " tail", " of", " a", " distribution", ",", " naïve", ' "', "ly", ".\n\n", " is", " long")


@dataclass(frozen=True)
class Timing:
    """Of a streamed answer. Any other request is answered at once."""

    first_token_s: float = 0.050
    gap_s: float = 0.010
    tokens: int = 100


@dataclass(frozen=True)
class Counts:
    at: float
    requests: int
    tokens: int
    bytes_in: int
    open_streams: int


@dataclass
class Log:
    arrivals: "array[float]" = field(default_factory=lambda: array("d"))
    """On the wall clock, as the kernel stamps them."""
    first_tokens_s: "array[float]" = field(default_factory=lambda: array("d"))
    """From each stream's arrival to the write of its first token."""


@dataclass(frozen=True)
class Server:
    url: str
    _line: Connection

    def counts(self) -> Counts:
        return self._ask("counts")

    def log(self) -> Log:
        return self._ask("log")

    def _ask(self, question: str) -> Any:
        self._line.send(question)
        return self._line.recv()


@contextlib.contextmanager
def serving(timing: Timing | None = None) -> Iterator[Server]:
    ours, theirs = multiprocessing.Pipe()
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        process = multiprocessing.Process(target=_serve, args=(listener, timing or Timing(), theirs))
        process.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        yield Server(url, ours)
    finally:
        process.kill()
        process.join()


def _pieces(tokens: int) -> list[bytes]:
    """One write for each token, shaped as vLLM shapes them. The last also ends the answer."""

    def event(choices: list[dict[str, Any]], **more: Any) -> bytes:
        names = {
            "id": "chatcmpl-5f0c2b7e9d1a4c38",
            "object": "chat.completion.chunk",
            "created": 1_700_000_000,
        }
        chunk = {**names, "model": "known", "choices": choices, **more}
        return framed(json.dumps(chunk, separators=(",", ":"), ensure_ascii=False).encode())

    def framed(data: bytes) -> bytes:
        return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data)

    def token(number: int) -> bytes:
        finish = "length" if number == tokens - 1 else None
        delta = {"content": _WORDS[number % len(_WORDS)]}
        return event([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}])

    pieces = [token(number) for number in range(tokens)]
    usage = {"prompt_tokens": 32, "completion_tokens": tokens, "total_tokens": 32 + tokens}
    pieces[-1] += event([], usage=usage) + framed(b"[DONE]") + b"0\r\n\r\n"
    return pieces


class _Client:
    """The `on_` methods are for httptools."""

    def __init__(self, loop: "_Loop", sock: socket.socket) -> None:
        self.socket = sock
        self.parser = httptools.HttpRequestParser(self)
        self.arrived = 0.0
        self._loop = loop
        self._streams = False

    def on_url(self, url: bytes) -> None:
        self._streams = url.endswith(b"/chat/completions")

    def on_message_complete(self) -> None:
        self._loop.log.arrivals.append(self.arrived)
        self.write(_STREAM_HEAD if self._streams else _OK)
        if self._streams:
            self._loop.begin_stream(self)

    def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # a tool that is ending may have left
            self.socket.send(data)


class _Loop:
    def __init__(self, listener: socket.socket, timing: Timing, line: Connection) -> None:
        self.log = Log()
        self._listener, self._timing, self._line = listener, timing, line
        self._pieces = _pieces(timing.tokens)
        self._due: list[tuple[float, int, _Client, int]] = []
        self._tie_breakers = count()
        self._clients: dict[int, _Client] = {}
        self._tokens = self._bytes_in = 0
        self._buffer = memoryview(bytearray(1 << 20))
        self._poller = select.epoll()
        for each in (listener, line):
            self._poller.register(each, select.EPOLLIN)

    def begin_stream(self, client: _Client) -> None:
        self._plan(client.arrived + self._timing.first_token_s, client, 0)

    def run(self) -> None:
        while True:
            if self._due:  # epoll's own timeout is in whole milliseconds
                select.select([self._poller], [], [], max(0.0, self._due[0][0] - time.time()))
            for descriptor, _ in self._poller.poll(0 if self._due else -1):
                if client := self._clients.get(descriptor):
                    self._read(client)
                elif descriptor == self._listener.fileno():
                    self._accept()
                else:
                    self._answer(self._line.recv())
            while self._due and self._due[0][0] <= time.time():
                self._write_token(*heapq.heappop(self._due))

    def _plan(self, at: float, client: _Client, number: int) -> None:
        heapq.heappush(self._due, (at, next(self._tie_breakers), client, number))

    def _write_token(self, due: float, _: int, client: _Client, number: int) -> None:
        if number == 0:
            self.log.first_tokens_s.append(time.time() - client.arrived)
        client.write(self._pieces[number])
        self._tokens += 1
        if number + 1 < len(self._pieces):
            self._plan(due + self._timing.gap_s, client, number + 1)

    def _accept(self) -> None:
        sock, _ = self._listener.accept()
        sock.setblocking(False)
        self._clients[sock.fileno()] = _Client(self, sock)
        self._poller.register(sock, select.EPOLLIN)

    def _read(self, client: _Client) -> None:
        try:
            size, stamps, _, _ = client.socket.recvmsg_into([self._buffer], 64)
        except OSError:
            size = 0
        if not size:
            del self._clients[client.socket.fileno()]
            client.socket.close()
            return
        seconds, nanoseconds = _STAMP.unpack(stamps[0][2]) if stamps else (time.time(), 0)
        client.arrived = seconds + nanoseconds / 1e9
        self._bytes_in += size
        client.parser.feed_data(self._buffer[:size])

    def _answer(self, question: str) -> None:
        counts = Counts(
            time.monotonic(), len(self.log.arrivals), self._tokens, self._bytes_in, len(self._due)
        )
        self._line.send(counts if question == "counts" else self.log)


def _serve(listener: socket.socket, timing: Timing, line: Connection) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
    gc.disable()
    _Loop(listener, timing, line).run()
