"""Plain netlink.

pyroute2 cannot encode owned tables, NFQUEUE or netem's models, and takes longer to import than all the agent.
"""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterator

ROUTE, SOCKETS, NETFILTER = 0, 4, 12
REQUEST, ACK, REPLACE, EXCLUSIVE, DUMP, CREATE, APPEND = 0x1, 0x4, 0x100, 0x200, 0x300, 0x400, 0x800
HEADER = struct.Struct("=IHHII")

_ERROR, _DONE = 2, 3
_NESTED = 0x8000
_SOL_NETLINK, _CAP_ACK = 270, 10
_DUMP_INTERRUPTED = 0x10
_SO_MEMINFO = 55
_DROPS = struct.Struct("=32xI")


def attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def nested(kind: int, *members: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(members))


def text(kind: int, value: str) -> bytes:
    return attribute(kind, value.encode() + b"\0")


def big32(kind: int, value: int) -> bytes:
    return attribute(kind, struct.pack(">I", value & 0xFFFFFFFF))


def each_attribute(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset + 4 <= len(data):
        length, kind = struct.unpack_from("=HH", data, offset)
        yield kind & 0x3FFF, data[offset + 4 : offset + length]
        offset += max(4, (length + 3) & ~3)


def attributes(data: bytes) -> dict[int, bytes]:
    return dict(each_attribute(data))


def message(kind: int, flags: int, body: bytes, sequence: int = 0) -> bytes:
    return HEADER.pack(HEADER.size + len(body), kind, flags | REQUEST, sequence, 0) + body


def drops(receiver: socket.socket) -> int:
    """How many messages or datagrams have found a socket's buffer full."""
    return int(_DROPS.unpack(receiver.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _DROPS.size))[0])


class Netlink:
    """A blocking socket whose every request is answered or raises OSError."""

    def __init__(self, protocol: int) -> None:
        self.socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
        self.socket.setsockopt(_SOL_NETLINK, _CAP_ACK, 1)
        self.socket.bind((0, 0))
        self.socket.settimeout(5)
        self._sequence = 0

    def close(self) -> None:
        self.socket.close()

    def request(self, kind: int, flags: int, body: bytes) -> None:
        self.transact([(kind, flags | ACK, body)])

    def transact(self, requests: list[tuple[int, int, bytes]]) -> None:
        """Sends them as one datagram and waits for the answer to each that has the ACK flag."""
        self._sequence += 1
        self.socket.send(b"".join(message(*request, self._sequence) for request in requests))
        answers = self._answers()
        for _ in [request for request in requests if request[1] & ACK]:
            next(answers)

    def get(self, kind: int, body: bytes) -> bytes:
        """The body of the one message that answers it."""
        self._sequence += 1
        self.socket.send(message(kind, 0, body, self._sequence))
        return next(self._answers())[2]

    def dump(self, kind: int, body: bytes) -> list[bytes]:
        """The body of every message in a dump, asked for again if the kernel's state changed beneath it."""
        for _ in range(10):
            self._sequence += 1
            self.socket.send(message(kind, DUMP, body, self._sequence))
            rows, consistent = [], True
            for answer_kind, flags, row in self._answers():
                consistent = consistent and not flags & _DUMP_INTERRUPTED
                if answer_kind == _DONE:
                    break
                rows.append(row)
            if consistent:
                return rows
        raise OSError("the kernel's state kept changing while it was read")

    def _answers(self) -> Iterator[tuple[int, int, bytes]]:
        while True:
            data, offset = self.socket.recv(1 << 16), 0
            while offset < len(data):
                length, kind, flags, sequence, _ = HEADER.unpack_from(data, offset)
                body = data[offset + HEADER.size : offset + length]
                offset += (length + 3) & ~3
                if sequence != self._sequence:
                    continue  # the rest of the answer to a request that has already raised
                code = -struct.unpack_from("=i", body)[0] if kind in (_ERROR, _DONE) else 0
                if code > 0:
                    raise OSError(code, os.strerror(code))
                yield kind, flags, body
