"""The classes beneath one of our tbfs, for a run in which a mitigation needs them.

Swapping a qdisc drops what it holds, so the tree is built before the warm-up and a window only changes its
filters and parameters. With no filter, all packets wait in one fifo with the tbf's limit, as with no tree.
The tbf alone limits the rate: any class may borrow without end, so htb only decides whose packet is next.
"""

from __future__ import annotations

import socket
import struct
from collections.abc import Sequence

from tailfault.agent.changes import ChangeError, Discipline
from tailfault.agent.kernel import netlink, u32
from tailfault.agent.kernel.netlink import attribute, attributes
from tailfault.agent.kernel.qdiscs import (
    NEW_QDISC,
    UNDER_TBF,
    Bottleneck,
    Qdisc,
    Qdiscs,
    TcRequest,
    burst_bytes,
)

_NEW_CLASS, _GET_CLASS, _NEW_FILTER, _DELETE_FILTER, _GET_FILTER = 40, 42, 44, 45, 46
_HTB = 0x7F00 << 16
_LINK, INFERENCE, _REST, _FAIR = (_HTB | number for number in (1, 2, 3, 4))
_HTB_PARAMETERS, _HTB_START, _HTB_VERSION = 1, 2, 3
_CLASS = struct.Struct("=xB6xIxB6xIIII4xI")
_ETHERNET = 1
_ENDLESS = 0xFFFFFFFF
_TICK_S = 64e-9
_U32_CLASS, _U32_SELECTOR = 1, 5
_TARGET, _INTERVAL, _ECN, _QUANTUM = 1, 3, 4, 6
_CODEL_ROUNDING_US = 2
_WORD = struct.Struct("=I")


class ClassTree:
    def __init__(self, qdiscs: Qdiscs, device: str, mtu: int) -> None:
        self._qdiscs, self._device, self._mtu = qdiscs, device, mtu
        self._leaves: set[int] = set()
        self._rates: dict[int, int] = {}
        self._limits: dict[int, int] = {}
        self._fair: Discipline | None = None
        self._matches: Sequence[u32.U32Match] = ()

    def add_classes(self, change: Discipline, bottleneck: Bottleneck) -> None:
        """Adds what this change will need, and tries its classifier."""
        if not self._leaves:
            start = attribute(_HTB_START, struct.pack("=5I", _HTB_VERSION, 10, _REST & 0xFFFF, 0, 0))
            root = TcRequest(NEW_QDISC, _HTB, UNDER_TBF, "htb", start)
            self._need("sch_htb", root, self._class(_LINK, _ENDLESS))
            self._add_leaf("sch_fifo", _fifo(_REST, bottleneck.limit_bytes), bottleneck)
            self._need("cls_u32", _filter(u32.EVERYTHING, _REST), _NO_FILTERS)
        if change.share:
            self._add_leaf("sch_fifo", _fifo(INFERENCE, bottleneck.limit_bytes), bottleneck)
        else:
            self._add_leaf("sch_fq_codel", self._fq_codel(change), bottleneck)

    def arrange(
        self, bottleneck: Bottleneck, change: Discipline | None, matches: Sequence[u32.U32Match]
    ) -> None:
        """`matches` go to the change's class. What is waiting already stays where it is."""
        whole = bottleneck.bytes_per_s
        self._limits, self._rates = {_REST: bottleneck.limit_bytes}, {}
        if change and change.share:
            self._limits[INFERENCE] = buffer_bytes(change, whole, self._mtu)
            self._rates = {INFERENCE: max(1, int(change.share * whole))}
            self._rates[_REST] = max(1, whole - self._rates[INFERENCE])
        self._fair = change if change and change.target_s else None
        requests = [self._class(*each) for each in self._rates.items()]
        requests += [_fifo(*each) for each in self._limits.items()]
        requests += [self._fq_codel(self._fair)] if self._fair else []
        if matches != self._matches:
            requests += [
                _NO_FILTERS,
                *(_filter(match, _FAIR if self._fair else INFERENCE) for match in matches),
            ]
        self._matches = matches
        self._qdiscs.send(self._device, requests)

    def check(self) -> None:
        leaves = self._read_leaves()
        classes = dict(self._qdiscs.options(self._device, _GET_CLASS, _HTB))
        filters = [
            attributes(options) for _, options in self._qdiscs.options(self._device, _GET_FILTER, _HTB)
        ]
        if not (
            leaves.keys() == self._leaves
            and all(leaves[leaf].options == _WORD.pack(limit) for leaf, limit in self._limits.items())
            and all(_rate_in(classes[leaf]) == rate for leaf, rate in self._rates.items())
            and sorted(each[_U32_SELECTOR] for each in filters if _U32_CLASS in each)
            == sorted(match.encode() for match in self._matches)
            and (self._fair is None or _has_settings(leaves[_FAIR], self._fair))
        ):
            raise ChangeError(f"the classes on {self._device} read back other settings than were set")

    def arrivals(self, change: Discipline) -> int:
        """A number that rises whenever a packet comes to the change's class."""
        leaf = self._read_leaves().get(INFERENCE if change.share else _FAIR)
        return leaf.sent_bytes + leaf.backlog_bytes + leaf.drops * 0x10000 if leaf else 0

    def _read_leaves(self) -> dict[int, Qdisc]:
        index = socket.if_nametoindex(self._device)
        return {
            qdisc.parent: qdisc
            for qdisc in self._qdiscs.all()
            if qdisc.index == index and qdisc.parent in self._leaves
        }

    def _add_leaf(self, module: str, qdisc: TcRequest, bottleneck: Bottleneck) -> None:
        if qdisc.parent not in self._leaves:
            self._need(module, self._class(qdisc.parent, bottleneck.bytes_per_s), qdisc)
            self._leaves.add(qdisc.parent)

    def _need(self, module: str, *requests: TcRequest) -> None:
        try:
            self._qdiscs.send(self._device, requests)
        except FileNotFoundError:
            raise ChangeError(
                f"this kernel has no {module.partition('_')[2]} (the module {module}), which it needs"
            ) from None

    def _class(self, name: int, bytes_per_s: int) -> TcRequest:
        burst_ticks = min(_ENDLESS, int(burst_bytes(bytes_per_s, self._mtu) / bytes_per_s / _TICK_S))
        rates = (_ETHERNET, bytes_per_s, _ETHERNET, _ENDLESS, burst_ticks, int(0.1 / _TICK_S))
        parameters = _CLASS.pack(*rates, self._mtu + 14, int(name == _REST))
        parent = _HTB if name == _LINK else _LINK
        return TcRequest(_NEW_CLASS, name, parent, "htb", attribute(_HTB_PARAMETERS, parameters))

    def _fq_codel(self, change: Discipline) -> TcRequest:
        settings = {**_codel_settings(change), _QUANTUM: self._mtu + 14}
        options = b"".join(attribute(kind, _WORD.pack(value)) for kind, value in settings.items())
        return TcRequest(NEW_QDISC, _handle_under(_FAIR), _FAIR, "fq_codel", options)


def buffer_bytes(change: Discipline, bytes_per_s: int, mtu: int) -> int:
    """Never less than the largest packet that the tbf hands down whole."""
    return min(_ENDLESS, max(change.limit_bytes(bytes_per_s), burst_bytes(bytes_per_s, mtu)))


_NO_FILTERS = TcRequest(_DELETE_FILTER, 0, _HTB, flags=0)


def _filter(match: u32.U32Match, leaf: int) -> TcRequest:
    options = attribute(_U32_CLASS, _WORD.pack(leaf)) + attribute(_U32_SELECTOR, match.encode())
    # One priority holds one EtherType, so that serves as its number.
    info = match.ethertype << 16 | socket.htons(match.ethertype)
    return TcRequest(_NEW_FILTER, 0, _HTB, "u32", options, info, netlink.CREATE | netlink.EXCLUSIVE)


def _fifo(leaf: int, limit_bytes: int) -> TcRequest:
    return TcRequest(NEW_QDISC, _handle_under(leaf), leaf, "bfifo", _WORD.pack(limit_bytes))


def _handle_under(leaf: int) -> int:
    return _HTB | (leaf & 0xFFFF) << 16


def _rate_in(options: bytes) -> int:
    return int(_CLASS.unpack(attributes(options)[_HTB_PARAMETERS])[1])


def _codel_settings(change: Discipline) -> dict[int, int]:
    return {
        _TARGET: round(change.target_s * 1e6),
        _INTERVAL: round(change.interval_s * 1e6),
        _ECN: change.ecn,
    }


def _has_settings(qdisc: Qdisc, change: Discipline) -> bool:
    found = attributes(qdisc.options)
    return all(
        abs(_WORD.unpack(found[kind])[0] - value) <= (0 if kind == _ECN else _CODEL_ROUNDING_US)
        for kind, value in _codel_settings(change).items()
    )
