"""The far end of a flood. It greets each connection with the run's token, and counts what it is sent."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Sequence

from tailfault.agent.helpers.flood_source import DATAGRAM
from tailfault.agent.helpers.messages import ByteCount, CountBytes, SinkPort, StartSink
from tailfault.agent.helpers.work import Selectable, Work, serve
from tailfault.agent.kernel.netlink import drops
from tailfault.wire.messages import Handlers

_MOST_FLOWS = 512


class FloodSink(Work):
    def __init__(self, order: StartSink) -> None:
        family = socket.AF_INET6 if ":" in order.address else socket.AF_INET
        self._token = order.token.encode()
        self._listener = socket.create_server((order.address, 0), family=family, backlog=_MOST_FLOWS)
        self._listener.setblocking(False)
        # Its buffer is tiny and seldom read: the kernel discards datagrams for us, and counts them.
        self._datagrams = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        self._datagrams.bind(self._listener.getsockname())
        self._flows: list[socket.socket] = []
        self._scratch = bytearray(1 << 20)
        self._read_bytes = 0

    def greeting(self) -> SinkPort:
        return SinkPort(self._listener.getsockname()[1])

    def handlers(self) -> Handlers:
        return dict([CountBytes.handled_by(self._on_count)])

    def _on_count(self, order: CountBytes) -> ByteCount:
        with contextlib.suppress(OSError):
            while True:
                self._read_bytes += self._datagrams.recv_into(self._scratch)
        discarded = drops(self._datagrams)
        return ByteCount(time.monotonic(), self._read_bytes + discarded * len(DATAGRAM))

    def readable(self) -> Sequence[Selectable]:
        return (self._listener, *self._flows)

    def advance(self) -> None:
        with contextlib.suppress(OSError):
            flow, _ = self._listener.accept()
            flow.setblocking(False)
            self._flows.append(flow)
            flow.send(self._token)
        # A flow whose reset was lost would stay for ever, so the oldest make way.
        ended = self._flows[:-_MOST_FLOWS] or [flow for flow in self._flows if not self._discard(flow)]
        for flow in ended:
            self._flows.remove(flow)
            flow.close()

    def _discard(self, flow: socket.socket) -> bool:
        try:
            size = flow.recv_into(self._scratch, 0, socket.MSG_TRUNC)
        except BlockingIOError:
            return True
        except OSError:
            return False
        self._read_bytes += size
        return size > 0


if __name__ == "__main__":
    serve(StartSink, FloodSink)
