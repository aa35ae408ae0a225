"""Bulk flows, as replication sends them. Nothing is sent until the far end has proved to be our own sink."""

from __future__ import annotations

import contextlib
import socket
import struct
import time
from collections.abc import Sequence

from tailfault.agent.changes import ChangeError
from tailfault.agent.helpers.messages import (
    BeginFlood,
    ByteCount,
    ConnectFlows,
    CountBytes,
    EndFlood,
    StartSource,
)
from tailfault.agent.helpers.work import Selectable, Work, serve
from tailfault.wire.messages import Handlers

_CHUNK = bytes(1 << 17)
DATAGRAM = bytes(1200)
_DATAGRAM_BITS = 8 * (len(DATAGRAM) + 42)
_SO_MAX_PACING_RATE, _TCP_NOTSENT_LOWAT = 47, 25
_ESTABLISHED = 1
_FASTEST_PACE = 2**31 - 1
_PACE_S = 0.001


class FloodSource(Work):
    def __init__(self, order: StartSource) -> None:
        address, token = order.address, order.token
        self._family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._sink = (address, order.port)
        self._congestion_control = order.congestion_control
        self._flows: list[socket.socket] = []
        self._connected: list[socket.socket] = []
        self._datagrams_per_s = 0.0
        self._began = 0.0
        self._datagrams = self._sent_bytes = 0
        self._last_flood_bytes = 0
        """Where two windows touch, the next flood has begun before this is asked for."""
        with self._open_stream() if order.congestion_control else socket.socket(self._family) as probe:
            probe.settimeout(5)
            try:
                probe.connect(self._sink)
                greeting = probe.recv(len(token))
            except OSError as error:
                raise ChangeError(f"cannot reach its sink at {address}: {error}") from error
        if greeting != token.encode():
            raise ChangeError(f"what answers at {address} is not our sink, so nothing is sent there")

    def handlers(self) -> Handlers:
        return dict(
            [
                ConnectFlows.handled_by(self._on_connect),
                BeginFlood.handled_by(self._on_begin),
                EndFlood.handled_by(self._on_end),
                CountBytes.handled_by(self._on_count),
            ]
        )

    def _on_connect(self, order: ConnectFlows) -> None:
        self._connect_up_to(order.flows)

    def _on_begin(self, order: BeginFlood) -> None:
        flows, bits_per_s = order.flows, order.bits_per_s
        self._began, self._datagrams, self._sent_bytes = time.monotonic(), 0, 0
        # A handshake that is still under way may have been lost, and a new one is quicker than its retry.
        for flow in [flow for flow in self._connected if self._congestion_control and not _is_open(flow)]:
            self._connected.remove(flow)
            flow.close()
        self._connect_up_to(flows)
        self._flows, self._connected = self._flows + self._connected, []
        if not self._congestion_control:
            self._datagrams_per_s = (bits_per_s or 0) / _DATAGRAM_BITS
        elif bits_per_s:
            pace = min(int(bits_per_s / 8 / flows), _FASTEST_PACE)
            for flow in self._flows:
                flow.setsockopt(socket.SOL_SOCKET, _SO_MAX_PACING_RATE, pace)

    def _on_end(self, order: EndFlood) -> None:
        for flow in self._flows:
            flow.close()
        self._flows, self._datagrams_per_s, self._last_flood_bytes = [], 0.0, self._sent_bytes

    def _on_count(self, order: CountBytes) -> ByteCount:
        return ByteCount(time.monotonic(), self._last_flood_bytes)

    def writable(self) -> Sequence[Selectable]:
        return self._flows if self._congestion_control else ()

    def advance(self) -> float | None:
        if self._datagrams_per_s:
            self._pace()
            return _PACE_S
        for flow in list(self._flows):
            try:
                self._sent_bytes += flow.send(_CHUNK)
            except BlockingIOError:
                continue
            except OSError:
                self._flows.remove(flow)
                flow.close()
        return None

    def _pace(self) -> None:
        owed = int((time.monotonic() - self._began) * self._datagrams_per_s) - self._datagrams
        for number in range(min(owed, 1000)):
            with contextlib.suppress(OSError):
                self._sent_bytes += self._flows[(self._datagrams + number) % len(self._flows)].send(DATAGRAM)
        self._datagrams += owed

    def _connect_up_to(self, flows: int) -> None:
        self._connected += [self._connect() for _ in range(flows - len(self._connected))]

    def _connect(self) -> socket.socket:
        is_tcp = bool(self._congestion_control)
        flow = self._open_stream() if is_tcp else socket.socket(self._family, socket.SOCK_DGRAM)
        flow.setblocking(False)
        flow.connect_ex(self._sink)
        if is_tcp:
            self._pin(flow)  # again, because connecting takes the route's algorithm if it names one
        return flow

    def _open_stream(self) -> socket.socket:
        flow = socket.socket(self._family)
        # Closing resets it, so that what is still buffered does not flood on after the window.
        flow.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        flow.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, len(_CHUNK))
        self._pin(flow)
        return flow

    def _pin(self, flow: socket.socket) -> None:
        try:
            flow.setsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, str(self._congestion_control).encode())
        except OSError as error:
            raise ChangeError(
                f'this kernel has no congestion control "{self._congestion_control}"'
            ) from error


def _is_open(flow: socket.socket) -> bool:
    return flow.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == _ESTABLISHED


if __name__ == "__main__":
    serve(StartSource, FloodSource)
