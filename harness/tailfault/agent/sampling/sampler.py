"""Reads a node's counters on a thread of its own, so that a slow or failing read holds up nothing else."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from tailfault.agent.changes import Port
from tailfault.agent.kernel import links, netlink
from tailfault.agent.kernel.qdiscs import Qdisc, Qdiscs
from tailfault.agent.messages import MACHINE, NODE, Reading, Samples, StartSampling
from tailfault.agent.sampling import counters
from tailfault.agent.sampling.counters import Card, stack_readings
from tailfault.agent.sampling.ports import PortState, port_readings
from tailfault.agent.sampling.server_sockets import ServerSockets

QUIET_BEFORE_EDGE_S = 0.01

_EDGE_S = 0.002
_CARD_S = 1.0  # a driver may ask its firmware, and holds the lock that a fault's edge needs meanwhile
_CPU_SHARE, _CPU_CREDIT_S = 0.02, 0.1


class Sampler:
    def __init__(
        self, order: StartSampling, lanes: Mapping[Port, Sequence[str]], send: Callable[[Samples], None]
    ) -> None:
        self._order, self._lanes, self._send = order, lanes, send
        self._rates: dict[Port, float | None] = dict.fromkeys(lanes)
        self._rates.update({Port(name, ingress): rate for name, ingress, rate in order.ports})
        self._states: dict[Port, PortState] = {}
        self._cards: dict[str, Card] = {}
        self._cards_read = self._sockets_due = 0.0
        self._sockets = ServerSockets(order.served, order.our_ports)
        self._edge = float("inf")
        self._wanted = threading.Event()
        threading.Thread(target=self._work, daemon=True).start()

    def request(self, to_edge_s: float) -> None:
        """Returns at once. The sample is sent when it has been read."""
        self._edge = time.monotonic() + to_edge_s
        self._wanted.set()

    def _give_way(self) -> None:
        """On a busy node a sample can last until the next edge, which would wait for Python's lock."""
        to_edge_s = self._edge - time.monotonic()
        if -_EDGE_S < to_edge_s < QUIET_BEFORE_EDGE_S:
            time.sleep(to_edge_s + _EDGE_S)

    def _work(self) -> None:
        """Where reading is dear, as among thousands of qdiscs, it skips samples to keep to its CPU share."""
        self._route, self._qdiscs = netlink.Netlink(netlink.ROUTE), Qdiscs()
        parts: list[Callable[[], list[Reading]]] = [
            self._served,
            self._ports,
            self._stack,
            self._cpu,
            self._fabric,
        ]
        self._cpu_files = {}
        with contextlib.suppress(ValueError):
            process = self._order.process
            self._cpu_files[NODE] = counters.node_files(process) if process else []
        self._cpu_files[MACHINE] = counters.machine_files() if self._order.machine else []
        paid_until = 0.0
        while self._wanted.wait():
            self._wanted.clear()
            now, used_s = time.monotonic(), time.thread_time()
            if paid_until - now > _CPU_CREDIT_S / _CPU_SHARE:
                continue
            readings = []
            for part in parts:
                self._give_way()
                with contextlib.suppress(Exception):  # whatever one part cannot read, the others still can
                    readings += part()
            self._send(Samples(now, readings))
            paid_until = max(paid_until, now) + (time.thread_time() - used_s) / _CPU_SHARE

    def _served(self) -> list[Reading]:
        """Among thousands of sockets it sits samples out, and leaves half the CPU share to the rest."""
        now, used_s = time.monotonic(), time.thread_time()
        if now < self._sockets_due:
            return []
        readings = self._sockets.readings(now)
        self._sockets_due = now + (time.thread_time() - used_s) / (_CPU_SHARE / 2)
        return readings

    def _ports(self) -> list[Reading]:
        qdiscs: dict[int, list[Qdisc]] = {}
        for qdisc in self._qdiscs.all() if self._rates else ():
            qdiscs.setdefault(qdisc.index, []).append(qdisc)
        readings = []
        for port, rate in self._rates.items():
            self._give_way()
            with contextlib.suppress(OSError):  # an interface that is gone has no readings
                device = links.device(self._route, port.interface)
                lanes = [links.device(self._route, lane).number for lane in self._lanes.get(port, ())]
                in_lanes = [qdisc for lane in lanes for qdisc in qdiscs.get(lane, ())]
                state = PortState(
                    time.monotonic(),
                    device,
                    () if port.ingress else qdiscs.get(device.number, ()),
                    [qdisc for qdisc in in_lanes if qdisc.is_root],
                    [qdisc for qdisc in in_lanes if not qdisc.is_root],
                )
                if port.interface not in self._cards:
                    self._cards[port.interface] = Card(port.interface, device)
                line_rate = rate or self._cards[port.interface].bytes_per_s
                found = port_readings(self._states.get(port), state, port.ingress, line_rate)
                self._states[port] = state
                readings += [(str(port), series, value) for series, value in found.items()]
        return readings

    def _stack(self) -> list[Reading]:
        return [(NODE, series, value) for series, value in stack_readings().items()]

    def _cpu(self) -> list[Reading]:
        return [
            (place, series, value)
            for place, files in self._cpu_files.items()
            for series, value in counters.cpu_readings(files).items()
        ]

    def _fabric(self) -> list[Reading]:
        if time.monotonic() - self._cards_read < _CARD_S:
            return []
        self._cards_read = time.monotonic()
        return [
            (str(Port(name, ingress)), series, value)
            for name, card in self._cards.items()
            for ingress, series, value in card.readings()
        ]
