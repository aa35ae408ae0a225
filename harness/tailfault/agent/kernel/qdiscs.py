"""Sets and reads the qdiscs of devices that are ours."""

from __future__ import annotations

import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tailfault.agent.changes import ChangeError, Impair
from tailfault.agent.kernel import netlink
from tailfault.agent.kernel.netlink import attribute, attributes, text

NEW_QDISC, _DELETE_QDISC, _GET_QDISC = 36, 37, 38
_ROOT, _HANDLE = 0xFFFFFFFF, 0x10000
UNDER_TBF = _HANDLE | 1
_KIND, _OPTIONS, _STATS, _OWN_STATS = 1, 2, 3, 4
_TBF_PARAMETERS, _TBF_RATE64 = 1, 4
_TCMSG = struct.Struct("=BxxxiIII")
_TBF = struct.Struct("=BBHhHI12xIII")
_NETEM = struct.Struct("=6I")
_NETEM_REORDER, _NETEM_LOSS, _NETEM_RATE, _NETEM_DELAY, _NETEM_JITTER = 3, 5, 6, 10, 11
_GILBERT_ELLIOTT = 2
_ALL = 0xFFFFFFFF
_MOST_AT_ONCE = 64  # their acknowledgements must fit the socket's buffer
_MARKS = {"fq_codel": "=12xI12xI", "codel": "=24xI4xI", "fq": "=80xQ", "red": "=12xI", "fq_pie": "=16xI"}
"""Where each qdisc that can set ECN's mark counts those, in its own statistics."""


@dataclass(frozen=True)
class Qdisc:
    index: int
    handle: int
    parent: int
    kind: str
    options: bytes
    sent_bytes: int
    drops: int
    backlog_bytes: int
    own_stats: bytes = b""

    @property
    def is_root(self) -> bool:
        return self.parent == _ROOT

    @property
    def bytes_per_s(self) -> int | None:
        """A tbf's rate."""
        if self.kind != "tbf":
            return None
        fields = attributes(self.options)
        wide = struct.unpack("=Q", fields.get(_TBF_RATE64, bytes(8)))[0]
        return int(wide or _TBF.unpack(fields[_TBF_PARAMETERS])[5])

    @property
    def ecn_marks(self) -> int | None:
        layout = _MARKS.get(self.kind)
        if layout is None or len(self.own_stats) < struct.calcsize(layout):
            return None
        return int(sum(struct.unpack_from(layout, self.own_stats)))


@dataclass(frozen=True)
class Bottleneck:
    bytes_per_s: int
    limit_bytes: int


class TcRequest(NamedTuple):
    """A request about a qdisc, a class or a filter."""

    request: int
    handle: int
    parent: int
    kind: str = ""
    options: bytes = b""
    info: int = 0
    flags: int = netlink.CREATE | netlink.REPLACE


class Qdiscs:
    def __init__(self) -> None:
        self._socket = netlink.Netlink(netlink.ROUTE)

    def close(self) -> None:
        self._socket.close()

    def all(self) -> list[Qdisc]:
        found = []
        for row in self._socket.dump(_GET_QDISC, bytes(_TCMSG.size)):
            _, index, handle, parent, _ = _TCMSG.unpack_from(row)
            fields = attributes(row[_TCMSG.size :])
            sent, _, drops, *_, backlog = struct.unpack_from("=Q7I", fields.get(_STATS, bytes(36)))
            kind = fields[_KIND].rstrip(b"\0").decode()
            options, own_stats = fields.get(_OPTIONS, b""), fields.get(_OWN_STATS, b"")
            found.append(Qdisc(index, handle, parent, kind, options, sent, drops, backlog, own_stats))
        return found

    def root(self, device: str, kind: str) -> Qdisc:
        wanted = (socket.if_nametoindex(device), _ROOT, kind)
        for qdisc in self.all():
            if (qdisc.index, qdisc.parent, qdisc.kind) == wanted:
                return qdisc
        raise ChangeError(f"{device} has lost its {kind} qdisc")

    def set_bottleneck(self, device: str, bottleneck: Bottleneck, mtu: int) -> None:
        burst = burst_bytes(bottleneck.bytes_per_s, mtu)
        parameters = _TBF.pack(0, 1, 0, 0, 0, bottleneck.bytes_per_s, bottleneck.limit_bytes, 0, 0)
        self._set(device, "tbf", attribute(1, parameters) + attribute(6, struct.pack("=I", burst)))

    def prune(self, device: str) -> None:
        """Deletes what was put beneath a tbf, which then passes nothing until it is set again."""
        index = socket.if_nametoindex(device)
        for qdisc in self.all():
            if (qdisc.index, qdisc.parent) == (index, UNDER_TBF) and qdisc.handle:
                self.send(device, [TcRequest(_DELETE_QDISC, qdisc.handle, UNDER_TBF, flags=0)])

    def bottleneck(self, device: str) -> Bottleneck:
        *_, bytes_per_s, limit, _, _ = _TBF.unpack(attributes(self.root(device, "tbf").options)[1])
        return Bottleneck(bytes_per_s, limit)

    def set_netem(self, device: str, change: Impair) -> None:
        """Every attribute is sent, because netem keeps the old value of one that is left out."""
        self._set(device, "netem", _netem_header(change) + b"".join(map(attribute, *_netem_parts(change))))

    def expect_netem(self, device: str, change: Impair) -> None:
        options = self.root(device, "netem").options
        found = attributes(options[_NETEM.size :])
        same_shares = _NETEM.unpack_from(options)[1:5] == _NETEM.unpack(_netem_header(change))[1:5]
        if not same_shares or any(found.get(kind) != value for kind, value in zip(*_netem_parts(change))):
            raise ChangeError(f"netem on {device} reads back other settings than were set")

    def send(self, device: str, changes: Sequence[TcRequest]) -> None:
        index, requests = socket.if_nametoindex(device), []
        for change in changes:
            body = _TCMSG.pack(0, index, change.handle, change.parent, change.info)
            body += text(_KIND, change.kind) + attribute(_OPTIONS, change.options) if change.kind else b""
            requests.append((change.request, change.flags | netlink.ACK, body))
        for first in range(0, len(requests), _MOST_AT_ONCE):
            self._socket.transact(requests[first : first + _MOST_AT_ONCE])

    def options(self, device: str, request: int, parent: int) -> list[tuple[int, bytes]]:
        """The handle and options of each of a qdisc's classes, or of its filters."""
        rows = self._socket.dump(request, _TCMSG.pack(0, socket.if_nametoindex(device), 0, parent, 0))
        return [
            (_TCMSG.unpack_from(row)[2], attributes(row[_TCMSG.size :]).get(_OPTIONS, b"")) for row in rows
        ]

    def _set(self, device: str, kind: str, options: bytes) -> None:
        self.send(device, [TcRequest(NEW_QDISC, _HANDLE, _ROOT, kind, options)])


def burst_bytes(bytes_per_s: int, mtu: int) -> int:
    """It holds two whole frames, because tbf drops every packet that is larger than it."""
    return max(2 * (mtu + 18), bytes_per_s // 1000)


def _netem_header(change: Impair) -> bytes:
    # The limit counts packets that are waiting out their delay, so it allows for a million a second.
    limit = 10_000 + int(1e6 * (change.delay_s + change.jitter_s))
    loss = 0 if change.loss_burst else _chance(change.loss)
    return _NETEM.pack(0, limit, loss, int(change.reorder > 0), _chance(change.duplicate), 0)


def _netem_parts(change: Impair) -> tuple[list[int], list[bytes]]:
    parts = {
        _NETEM_DELAY: struct.pack("=q", round(change.delay_s * 1e9)),
        _NETEM_JITTER: struct.pack("=q", round(change.jitter_s * 1e9)),
        # Jitter reorders packets unless a rate is set; this one is 34 Gbit/s.
        _NETEM_RATE: struct.pack("=IiIi", _ALL - 1 if change.jitter_s else 0, 0, 0, 0),
        # netem's share is of the packets that skip the delay.
        _NETEM_REORDER: struct.pack("=II", _chance(1 - change.reorder) if change.reorder else 0, 0),
    }
    if change.loss_burst:
        parts[_NETEM_LOSS] = attribute(
            _GILBERT_ELLIOTT, struct.pack("=4I", *map(_chance, change.gilbert()), 0, 0)
        )
    return list(parts), list(parts.values())


def _chance(share: float) -> int:
    return int(share * _ALL)
