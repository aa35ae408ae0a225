"""Sends and receives the probes of `tailfault check`. It changes nothing, and uses only the standard library.

A *volley* is whole IP packets that the controller made, and what comes back goes to it as bytes. A *train* is
small, evenly spaced echoes that are timed here, by the kernel's stamps, so that our own lateness is left out.
It also answers another prober's datagrams, if they bear the token, and never with more bytes than it got.
"""

from __future__ import annotations

import contextlib
import errno
import gc
import os
import select
import socket
import struct
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tailfault.agent.checksum import checksum
from tailfault.agent.kernel import links, netlink
from tailfault.agent.kernel.processes import ask_for_priority
from tailfault.agent.messages import Heartbeat, Hello, NodeFacts
from tailfault.wire.clock import ReadClock, read_clock
from tailfault.wire.lines import Reader, send
from tailfault.wire.messages import Failure, Handlers, Message, Order

BODY = struct.Struct(">8sBxHId")
"""The token, ASKING or ANSWERING, the train (0 in a volley), the number, and how long the far end held it."""
ASKING, ANSWERING = 1, 2

_ECHO = {socket.AF_INET: (socket.IPPROTO_ICMP, 8, 0), socket.AF_INET6: (socket.IPPROTO_ICMPV6, 128, 129)}
"""The protocol, and the types of a request and of a reply."""
_MTU_DISCOVER = {socket.AF_INET: (socket.IPPROTO_IP, 10), socket.AF_INET6: (socket.IPPROTO_IPV6, 23)}
_IGNORE_LEARNED_MTU = 3
_FRAGMENT_SIZE = {socket.AF_INET: (socket.IPPROTO_IP, 25), socket.AF_INET6: (socket.IPPROTO_IPV6, 77)}
"""Has the kernel name the largest fragment of each packet that it put together. Linux has it since 4.10."""
_IPV6_HEADER_BYTES, _LARGEST_PACKET_BYTES = 40, 65_535
_SO_RCVBUFFORCE, _SO_TIMESTAMPNS = 33, 35
_STAMP, _SIZE = struct.Struct("@ll"), struct.Struct("@i")
_VOLLEY_GAP_S = 0.0005
_MOST_HEARD = 2000
_MOST_KEPT_BYTES = 256


class Located(Message):
    address: str
    source: str
    """Our own address on the way to it."""


class Locate(Order[Located]):
    """Nothing is sent to the host."""

    host: str


class SocketsOpened(Message):
    port: int
    raw: bool
    """Whether it can send volleys."""
    icmp: bool
    """Whether it can send echoes."""


class OpenSockets(Order[SocketsOpened]):
    address: str
    token: bytes


class Aimed(Message):
    address: str
    port: int
    """0 for ICMP."""


class AimAt(Order[Aimed]):
    address: str
    port: int = 0
    """Without one, trains are ICMP echoes."""


class AimBack(Order[Aimed]):
    """At the other prober as it is seen from here: behind a NAT, its own address may be a stranger's."""


class HeardPacket(NamedTuple):
    data: bytes
    sender: str
    is_answer: bool = False
    """To a probe. Anything else is an ICMP message that quotes the target's address."""
    crossed_bytes: int = 0
    """The largest piece in which an echo's reply came, or 0 if that is unknown."""


class VolleyHeard(Message):
    heard: list[HeardPacket]
    too_big: list[int]
    """The positions of the packets that this node itself refused."""


class SendVolley(Order[VolleyHeard]):
    packets: list[bytes]
    patience_s: float
    first: bool
    """Unless it is the first of a search, late answers to earlier volleys are returned too."""


class SendTrain(Order[None]):
    """Several may run at once. A `TrainTimes` follows when it is over."""

    number: int
    start: float
    for_s: float
    per_s: float
    patience_s: float


class TrainTimes(Message):
    number: int
    sent: list[float]
    trips_s: list[float | None]


class ReceivedBytes(Message):
    at: float
    total: int


class CountReceived(Order[ReceivedBytes]):
    interface: str


class Overflow(Message):
    packets: int
    """That arrived, and that it was too slow to take."""


class CountOverflow(Order[Overflow]):
    pass


@dataclass
class _Train:
    due: float
    end: float
    gap_s: float
    patience_s: float
    sent: list[tuple[float, float]] = field(default_factory=list)
    """When each probe left, by the monotonic clock and by the clock of the kernel's stamps."""
    trips_s: dict[int, float] = field(default_factory=dict)


class Prober:
    def __init__(self) -> None:
        self._route = netlink.Netlink(netlink.ROUTE)
        self._listening: list[socket.socket] = []
        self._icmp: socket.socket | None = None
        self._raw: socket.socket | None = None
        self._trains: dict[int, _Train] = {}
        self._heard: list[HeardPacket] = []
        self._packed = b""
        self._asker = ("", 0)
        self._sees_fragments = False

    def serve(self) -> None:
        handlers = self._handlers()
        orders = Reader(handlers)
        while True:
            waits = [max(0.0, self._next_event(train) - time.monotonic()) for train in self._trains.values()]
            watched: list[Reader[Message] | socket.socket] = [orders, *self._listening]
            ready = select.select(watched, [], [], min(waits, default=None))[0]
            self._receive()
            self._drive_trains()
            for order in orders.read() if orders in ready else ():
                try:
                    answer = handlers[type(order)](order)
                except OSError as error:
                    answer = Failure(error.strerror or str(error))
                if answer:
                    send(answer)

    def _handlers(self) -> Handlers:
        return dict(
            [
                Hello.handled_by(self._on_hello),
                ReadClock.handled_by(read_clock),
                Heartbeat.handled_by(lambda _: None),
                Locate.handled_by(self._on_locate),
                OpenSockets.handled_by(self._on_open),
                AimAt.handled_by(self._on_aim),
                AimBack.handled_by(self._on_aim_back),
                SendVolley.handled_by(self._on_volley),
                SendTrain.handled_by(self._on_train),
                CountReceived.handled_by(self._on_count_received),
                CountOverflow.handled_by(self._on_count_overflow),
            ]
        )

    def _on_hello(self, order: Hello) -> NodeFacts:
        return NodeFacts(os.uname().release, list(links.interfaces(self._route).values()))

    def _on_count_received(self, order: CountReceived) -> ReceivedBytes:
        total = links.device(self._route, order.interface).received_bytes
        return ReceivedBytes(time.monotonic(), total)

    def _on_count_overflow(self, order: CountOverflow) -> Overflow:
        return Overflow(sum(map(netlink.drops, self._listening)))

    def _on_locate(self, order: Locate) -> Located:
        failure = OSError("it has no address")
        for family, kind, _, _, address in socket.getaddrinfo(order.host, 9, type=socket.SOCK_DGRAM):
            try:
                with socket.socket(family, kind) as trial:
                    trial.connect(address)
                    return Located(str(address[0]), trial.getsockname()[0])
            except OSError as error:
                failure = error
        raise failure

    def _on_open(self, order: OpenSockets) -> SocketsOpened:
        address, self._token = order.address, order.token
        self._family = family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._udp = self._listen(socket.SOCK_DGRAM, 0, address)
        try:
            self._raw = socket.socket(family, socket.SOCK_RAW, socket.IPPROTO_RAW)
            self._raw.setsockopt(*_MTU_DISCOVER[family], _IGNORE_LEARNED_MTU)
            self._raw.setblocking(False)
            self._icmp = self._listen(socket.SOCK_RAW, _ECHO[family][0], address)
            with contextlib.suppress(OSError):
                self._icmp.setsockopt(*_FRAGMENT_SIZE[family], 1)
                self._sees_fragments = True
        except PermissionError:
            with contextlib.suppress(OSError):  # a ping socket, which many systems allow to everyone
                self._icmp = self._listen(socket.SOCK_DGRAM, _ECHO[family][0], address)
        return SocketsOpened(self._udp.getsockname()[1], raw=bool(self._raw), icmp=bool(self._icmp))

    def _on_aim(self, order: AimAt) -> Aimed:
        self._address, self._port = order.address, order.port
        self._packed = socket.inet_pton(self._family, order.address)
        return Aimed(self._address, self._port)

    def _on_aim_back(self, order: AimBack) -> Aimed:
        return self._on_aim(AimAt(*self._asker[:2]))

    def _on_volley(self, order: SendVolley) -> VolleyHeard:
        assert self._raw is not None
        if order.first:
            self._heard.clear()
        too_big = []
        for position, packet in enumerate(order.packets):
            try:
                self._raw.sendto(packet, (self._address, 0))
            except OSError as error:
                if error.errno == errno.EMSGSIZE:
                    too_big.append(position)
            self._linger(_VOLLEY_GAP_S)
        deadline = time.monotonic() + order.patience_s
        while len(self._heard) + len(too_big) < len(order.packets) and time.monotonic() < deadline:
            self._linger(0.002)
        heard, self._heard = self._heard, []
        return VolleyHeard(heard, too_big)

    def _on_train(self, order: SendTrain) -> None:
        self._trains[order.number] = _Train(
            order.start, order.start + order.for_s, 1 / order.per_s, order.patience_s
        )

    def _listen(self, kind: int, protocol: int, address: str) -> socket.socket:
        listener = socket.socket(self._family, kind, protocol)
        listener.setblocking(False)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        with contextlib.suppress(OSError):
            listener.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 22)
        listener.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        listener.bind((address, 0))
        self._listening.append(listener)
        return listener

    def _linger(self, for_s: float) -> None:
        deadline = time.monotonic() + for_s
        while (left_s := deadline - time.monotonic()) > 0:
            select.select(self._listening, [], [], left_s)
            self._receive()

    def _next_event(self, train: _Train) -> float:
        if train.due < train.end:
            return train.due
        return train.end + (train.patience_s if len(train.trips_s) < len(train.sent) else 0)

    def _drive_trains(self) -> None:
        for number, train in list(self._trains.items()):
            now = time.monotonic()
            if now < self._next_event(train):
                continue
            if train.due >= train.end:
                del self._trains[number]
                trips_s = [train.trips_s.get(each) for each in range(len(train.sent))]
                sent = [at for at, _ in train.sent]
                send(TrainTimes(number, sent, trips_s))
                continue
            if now < train.end:
                self._send(BODY.pack(self._token, ASKING, number, len(train.sent), 0), train)
            # Probes that we were too late for are left out, since a burst would queue behind itself.
            train.due = max(train.due + train.gap_s, now)

    def _send(self, body: bytes, train: _Train) -> None:
        sender = self._udp if self._port else self._icmp
        assert sender is not None
        if not self._port:
            request = _ECHO[self._family][1]
            rest = self._token[:2] + bytes(2) + body
            body = struct.pack(">BxH", request, checksum(bytes([request, 0]) + rest)) + rest
        train.sent.append((time.monotonic(), time.time()))
        with contextlib.suppress(OSError):  # no route, or a full queue: it is lost like any other
            sender.sendto(body, (self._address, self._port))

    def _receive(self) -> None:
        for listener in self._listening:
            for data, sender, arrived, fragment_bytes in _datagrams(listener):
                if listener is self._udp:
                    self._take_datagram(data, sender, arrived)
                    continue
                whole_bytes = len(data) + (_IPV6_HEADER_BYTES if self._family == socket.AF_INET6 else 0)
                crossed_bytes = (fragment_bytes or whole_bytes) if self._sees_fragments else 0
                if self._family == socket.AF_INET and listener.type == socket.SOCK_RAW:
                    data = data[(data[0] & 0xF) * 4 :]
                if data[:1] == bytes([_ECHO[self._family][2]]):
                    self._take_answer(data[8:], sender[0], arrived, crossed_bytes)
                elif self._packed and self._packed in data and data[0] != _ECHO[self._family][1]:
                    self._keep(HeardPacket(data[:_MOST_KEPT_BYTES], sender[0]))

    def _take_datagram(self, data: bytes, sender: tuple[str, int], arrived: float) -> None:
        if len(data) < BODY.size or not data.startswith(self._token):
            return
        token, role, train, number, _ = BODY.unpack_from(data)
        if role == ANSWERING:
            self._take_answer(data, sender[0], arrived)
        else:
            self._asker = sender
            with contextlib.suppress(OSError):
                self._udp.sendto(BODY.pack(token, ANSWERING, train, number, time.time() - arrived), sender)

    def _take_answer(self, body: bytes, sender: str, arrived: float, crossed_bytes: int = 0) -> None:
        if len(body) < BODY.size or not body.startswith(self._token):
            return
        _, _, train_number, number, held_s = BODY.unpack_from(body)
        train = self._trains.get(train_number)
        if train_number == 0:
            self._keep(HeardPacket(body[: BODY.size], sender, True, crossed_bytes))
        elif train and number < len(train.sent):
            train.trips_s.setdefault(number, max(0.0, arrived - train.sent[number][1] - held_s))

    def _keep(self, packet: HeardPacket) -> None:
        self._heard.append(packet)
        del self._heard[:-_MOST_HEARD]


def _datagrams(listener: socket.socket) -> Iterator[tuple[bytes, tuple[str, int], float, int]]:
    """Each with its sender, when it arrived, and its largest fragment, or 0 if it came whole."""
    for _ in range(256):
        try:
            data, extras, _, sender = listener.recvmsg(_LARGEST_PACKET_BYTES, 128)
        except OSError:
            return
        told = {(level, kind): value for level, kind, value in extras}
        stamp = told.get((socket.SOL_SOCKET, _SO_TIMESTAMPNS))
        seconds, nanoseconds = _STAMP.unpack_from(stamp) if stamp else (time.time(), 0)
        fragment = told.get(_FRAGMENT_SIZE[listener.family])
        yield data, sender, seconds + nanoseconds / 1e9, _SIZE.unpack_from(fragment)[0] if fragment else 0


if __name__ == "__main__":
    if sys.platform != "linux":
        sys.exit("probing needs Linux")
    ask_for_priority()
    gc.disable()
    with contextlib.suppress(EOFError, BrokenPipeError):
        Prober().serve()
