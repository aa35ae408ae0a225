"""Keep-alive connections, driven by watchers on gevent's loop. A greenlet per request costs far more.

There is no cap on connections: a request that finds none idle opens one, as an independent client would.
"""

import os
import ssl
import time

import gevent

from tailfault.loadgen import sockets
from tailfault.loadgen.tcp_info import TcpMeter
from tailfault.loadgen.worker import tls
from tailfault.loadgen.worker.alarm import READ, WRITE
from tailfault.loadgen.worker.exchange import Exchange, RequestOrder
from tailfault.loadgen.worker.pool import Peer, failure_to_connect
from tailfault.loadgen.worker.stream_poller import StreamPoller
from tailfault.records import Outcome

_JUST_HEARD_S = 0.001
"""No server times a connection out so soon after an answer, so it is not worth a system call to check."""


class Http1Pool(Peer):
    """One workload's connections to one address."""

    def __init__(
        self, address: sockets.Address, tls_terms: str | None, ports: sockets.PortRange | None
    ) -> None:
        super().__init__(address, tls_terms, ports)
        self.idle: dict[Http1Connection, float] = {}
        """When each fell idle, in that order. The newest has the warmest congestion window."""

    def send(self, exchange: Exchange) -> None:
        while self.idle:
            connection, since = self.idle.popitem()
            if exchange.began - since < _JUST_HEARD_S or connection.is_quiet():
                connection.carry(exchange)
                return
            connection.close()
        self.send_afresh(exchange)

    def apart(self) -> "Http1Pool":
        """A pool whose requests share no connection with one in flight here, as this one's never do."""
        return self

    def restock(self, order: RequestOrder) -> None:
        """Opens a connection and leaves it idle. An exchange with no request sees to the handshake."""
        now = time.monotonic()
        self.send_afresh(Exchange(order, 0, b"", now, now, None, lambda _: None))

    def send_afresh(self, exchange: Exchange) -> None:
        try:
            sock = sockets.begin_connecting(self.address, self.ports)
        except OSError as error:
            exchange.fail(*failure_to_connect(error), time.monotonic())
        else:
            Http1Connection(self, sock, exchange)


class Http1Connection:
    """Its watchers keep it alive, and closing them frees it. It reads while idle too, to see a close."""

    def __init__(self, pool: Http1Pool, sock: sockets.Socket, exchange: Exchange) -> None:
        self._pool = pool
        self._socket = sock
        self._exchange: Exchange | None = exchange
        self._meter = TcpMeter(sock)
        self._tls: tls.Tls | None = None
        self._unsent: bytes | memoryview = b""
        self._written = 0
        self._reused = False
        self._write_problem: str | None = None
        self._stream_poller: StreamPoller | None = None
        """It reads in `_reader`'s place, from a stream's first token to its end."""
        loop = gevent.get_hub().loop
        self._reader = loop.io(sock.fileno(), READ)
        self._writer = loop.io(sock.fileno(), WRITE)
        self._writer.start(self._connected)
        exchange.carrier = self

    def is_quiet(self) -> bool:
        """False if the server has closed it, or spoken out of turn, since the loop last looked."""
        try:
            received = self._socket.recv(sockets.READ_BYTES)
        except BlockingIOError:
            return True
        except OSError:
            return False
        return self._is_housekeeping(received)

    def carry(self, exchange: Exchange) -> None:
        self._exchange = exchange
        exchange.carrier = self
        exchange.sent = len(exchange.request)
        self._written = 0
        data = self._tls.encrypt(exchange.request) if self._tls else exchange.request
        exchange.written = time.monotonic()
        self._send(data)

    def close(self) -> None:
        self._pool.idle.pop(self, None)
        if self._stream_poller:
            self._leave(self._stream_poller)
        self._reader.close()
        self._writer.close()
        if self._exchange is None:
            self._socket.close()
        else:
            self._account_for(self._exchange)
            self._exchange.carrier = None
            self._exchange = None
            sockets.abort(self._socket)

    def _leave(self, poller: StreamPoller) -> None:
        poller.remove(self._socket)
        self._stream_poller = None
        self._reader.start(self._read)

    def _account_for(self, exchange: Exchange) -> None:
        if not exchange.sent:
            exchange.tcp = self._meter.read()
            return
        answer, written = exchange.answer, exchange.written
        exchange.tcp = self._meter.read(
            time.monotonic() - written,
            None if answer.began_s is None else answer.began_s - written,
            None if answer.server_ms is None else answer.server_ms / 1000,
        )

    def _is_housekeeping(self, received: bytes) -> bool:
        """TLS sends session tickets and new keys whenever it likes."""
        if not received or self._tls is None:
            return False
        try:
            return not self._tls.decrypt(received) and not self._tls.closed
        except ssl.SSLError:
            return False

    def _connected(self) -> None:
        exchange = self._exchange
        assert exchange is not None
        self._writer.stop()
        if code := sockets.pending_error(self._socket):
            exchange.fail(Outcome.CONNECT_ERROR, f"could not connect: {os.strerror(code)}", time.monotonic())
            return
        self._reader.start(self._read)
        if self._pool.tls_terms is None:
            self._established(exchange)
        else:
            self._tls = tls.Tls(self._pool.tls_terms)
            self._decrypt(self._tls, exchange, b"", time.monotonic())

    def _established(self, exchange: Exchange) -> None:
        if self._tls:
            self._meter.begin_upload()
        exchange.connected = time.monotonic()
        if exchange.request:
            self.carry(exchange)
            return
        self._meter.read()
        exchange.answer.release()
        self._exchange = exchange.carrier = None
        self._reused = True
        self._pool.idle[self] = exchange.connected

    def _send(self, data: bytes) -> None:
        self._meter.written += len(data)
        if self._unsent:
            self._unsent = bytes(self._unsent) + data
        elif data:
            self._unsent = data
            self._write()

    def _write(self) -> None:
        try:
            written = self._socket.send(self._unsent)
        except BlockingIOError:
            written = 0
        except OSError as error:
            # The server may have answered before it closed, as with a 413, so the reader has the last word.
            self._write_problem = error.strerror
            self._writer.stop()
            return
        self._written += written
        if written == len(self._unsent):
            self._unsent = b""
            if self._writer.active:
                self._writer.stop()
        else:
            self._unsent = memoryview(self._unsent)[written:]
            if not self._writer.active:
                self._writer.start(self._write)

    def _read(self) -> None:
        exchange = self._exchange
        if exchange is None:
            if not self.is_quiet():
                self.close()
            return
        try:
            if self._stream_poller:
                received, arrived = self._stream_poller.receive(self._socket)
            else:
                received, arrived = self._socket.recv(sockets.READ_BYTES), time.monotonic()
        except BlockingIOError:
            return
        except OSError as error:
            self._lost(exchange, error.strerror or "reset")
            return
        if not received:
            self._lost(exchange, None)
        elif self._tls is None:
            self._take(exchange, received, arrived)
        else:
            self._decrypt(self._tls, exchange, received, arrived)

    def _decrypt(self, session: tls.Tls, exchange: Exchange, received: bytes, arrived: float) -> None:
        was_established = session.established
        try:
            plain = session.decrypt(received)
        except ssl.SSLError as error:
            exchange.fail(Outcome.TLS_ERROR, tls.describe(error), time.monotonic())
            return
        self._send(session.outgoing())
        if session.established and not was_established and not session.closed:
            self._established(exchange)
        if plain and self._exchange is exchange:
            self._take(exchange, plain, arrived)
        if session.closed and self._exchange is exchange:
            self._lost(exchange, None)

    def _take(self, exchange: Exchange, received: bytes, arrived: float) -> None:
        answer = exchange.answer
        answer.feed(received, arrived)
        if answer.judgement is None:
            if not self._stream_poller and self._pool.poller and answer.stream and answer.stream.times.chunks:
                self._reader.stop()
                self._stream_poller = self._pool.poller
                self._stream_poller.add(self._socket, self._read)
            return
        if self._stream_poller:
            self._leave(self._stream_poller)
        if not self._unsent:
            self._account_for(exchange)
            self._exchange = None
        ended = self._unsent or (self._tls and self._tls.closed) or exchange.asked_to_close()
        if answer.reusable and not ended:
            self._reused = True
            self._pool.idle[self] = arrived
        else:
            self.close()
        exchange.end(arrived)

    def _lost(self, exchange: Exchange, problem: str | None) -> None:
        """`problem` is None when the server closed in good order."""
        now = time.monotonic()
        if self._tls and not self._tls.established:
            exchange.fail(Outcome.TLS_ERROR, "the server closed the connection during the TLS handshake", now)
            return
        # The server's idle close can cross our request on the wire. Only when it provably never saw the
        # request is that sent again, on a new connection, with its clock still running.
        crossed = (
            self._reused
            and problem is None
            and not exchange.answer.received
            and sockets.closed_before_arrival(self._socket, self._written)
        )
        self.close()
        if crossed:
            exchange.sent = 0
            self._pool.send_afresh(exchange)
            return
        problem = problem or (None if exchange.answer.received else self._write_problem)
        exchange.answer.closed(problem and f"the connection was lost: {problem}")
        exchange.end(now)
