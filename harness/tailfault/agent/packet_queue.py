"""An NFQUEUE: the kernel holds packets while a process decides, by their ids, what becomes of them."""

from __future__ import annotations

import contextlib
import socket
import struct
from collections.abc import Iterator

from tailfault.agent import netlink
from tailfault.agent.changes import ChangeError
from tailfault.agent.netlink import attribute, big32

_VERDICT, _CONFIG, _VERDICT_BATCH = 0x301, 0x302, 0x303
_DROP, _ACCEPT = 0, 1
_COPY_META, _COPY_PACKET = 1, 2
_FAIL_OPEN, _KEEP_GSO = 1, 4
_PAYLOAD = 10
_SOL_NETLINK, _NO_ENOBUFS = 270, 5
_SO_RCVBUFFORCE = 33
_NUMBERS = range(29_700, 30_000)
_MOST_HELD = 1 << 20
_ID = struct.Struct(">I")
_ID_OFFSET = 24  # the packet's header is always its first attribute


class PacketQueue:
    """Packets that find it full pass untouched; `missed` counts them."""

    def __init__(self, copy_bytes: int = 0) -> None:
        """With `copy_bytes`, GSO packets are first cut into the segments that a wire would carry."""
        link = netlink.Netlink(netlink.NETFILTER)
        self._socket = link.socket
        self._socket.setsockopt(_SOL_NETLINK, _NO_ENOBUFS, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
        with contextlib.suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 24)
        self.number = _bind(link)
        self._header = struct.pack(">BBH", 0, 0, self.number)
        mode = attribute(2, struct.pack(">IB", copy_bytes, _COPY_PACKET if copy_bytes else _COPY_META))
        flags = big32(4, _FAIL_OPEN | _KEEP_GSO) + big32(5, _FAIL_OPEN | (0 if copy_bytes else _KEEP_GSO))
        link.request(_CONFIG, 0, self._header + mode + big32(3, _MOST_HELD) + flags)
        self._socket.setblocking(False)
        self._accept_up_to = self._verdict(_VERDICT_BATCH, _ACCEPT, 0)[:-4]
        self.last_id = 0
        self.missed = 0

    def fileno(self) -> int:
        return self._socket.fileno()

    def arrivals(self, most: int = 64) -> Iterator[tuple[int, bytes]]:
        """The id and the message of each packet that has come."""
        for _ in range(most):
            try:
                data = self._socket.recv(1 << 17)
            except BlockingIOError:
                return
            if len(data) < _ID_OFFSET + 4 or data[4:6] == b"\2\0":
                continue  # an error: the packet of a verdict was already gone with its device
            (packet,) = _ID.unpack_from(data, _ID_OFFSET)
            self.missed += (packet - self.last_id - 1) & 0xFFFFFFFF
            self.last_id = packet
            yield packet, data

    def accept_up_to(self, packet: int) -> None:
        self._socket.send(self._accept_up_to + _ID.pack(packet))

    def accept(self, packet: int) -> None:
        self._socket.send(self._verdict(_VERDICT, _ACCEPT, packet))

    def accept_altered(self, packet: int, payload: bytes) -> None:
        self._socket.send(self._verdict(_VERDICT, _ACCEPT, packet, attribute(_PAYLOAD, payload)))

    def drop(self, packet: int) -> None:
        self._socket.send(self._verdict(_VERDICT, _DROP, packet))

    def _verdict(self, kind: int, verdict: int, packet: int, more: bytes = b"") -> bytes:
        body = self._header + attribute(2, struct.pack(">II", verdict, packet)) + more
        return netlink.message(kind, 0, body)


def payload_of(data: bytes) -> bytes:
    return netlink.attributes(data[netlink.HEADER.size + 4 :])[_PAYLOAD]


def _bind(link: netlink.Netlink) -> int:
    for number in _NUMBERS:
        with contextlib.suppress(PermissionError):  # the kernel's word for "taken"
            link.request(
                _CONFIG, 0, struct.pack(">BBH", 0, 0, number) + attribute(1, struct.pack(">BxH", 1, 0))
            )
            return number
    raise ChangeError("no NFQUEUE could be bound; it takes CAP_NET_ADMIN")
