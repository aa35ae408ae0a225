"""One path, and the probers at its ends."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tailfault.agent.changes import Selector
from tailfault.agent.prober import (
    AimAt,
    AimBack,
    CountOverflow,
    Locate,
    OpenSockets,
    SendTrain,
    SendVolley,
    SocketsOpened,
)
from tailfault.features.check.budgets import NEEDS_A_PROBER
from tailfault.features.check.hops import InterfaceMap
from tailfault.features.check.mtu import Probe, ProbeReply, Unmeasured, find_mtu
from tailfault.features.check.packets import ProbeFlow
from tailfault.features.check.probers import ProberClient, Probers, Refused
from tailfault.features.check.results import PathMtu
from tailfault.features.check.schedule import Ends
from tailfault.features.check.trains import Train

Direction = Literal["forward", "reverse", "round trip"]

_LOST_AFTER_S = 1.0
_USUAL_MTUS = (1280, 1500)


class _Side(NamedTuple):
    name: str
    prober: ProberClient
    flow: ProbeFlow
    has_raw_sockets: bool


class TracedMtu(NamedTuple):
    result: PathMtu
    source: str
    addresses: tuple[str | None, ...] = ()


@dataclass
class ProbedPath:
    ends: Ends
    address: str | None = None
    problem: str | None = None
    """Why nothing can be measured on it."""
    trip_s: float = 0.0
    _near: _Side | None = None
    _far: _Side | None = None
    _trains: int = 0

    @property
    def protocol(self) -> Literal["udp", "icmp"] | None:
        return None if self.problem else "udp" if self._far else "icmp"

    @property
    def directions(self) -> tuple[Direction, ...]:
        """Without a prober at the far end, an echo and its reply try both ways at once."""
        return ("forward", "reverse") if self._far else ("round trip",)

    @property
    def selector(self) -> Selector:
        return Selector(
            self.address,
            self._far.flow.ports[0] if self._far and self._far.flow.ports else None,
            self.protocol,
        )

    def connect(self, probers: Probers, host: str) -> None:
        """UDP to our own prober where that gets through, and else ICMP echoes."""
        ends, near, token = self.ends, probers.take(self.ends.source), probers.token
        try:
            found = near.ask(Locate(host))
            source, address = found.source, found.address
            self.address = address
            if "%" in address or address.lower().startswith("fe80:"):
                raise Refused("link-local addresses cannot be probed; give the node another `address`")
            own = near.ask(OpenSockets(source, token))
        except Refused as error:
            self.problem = f"{host} cannot be probed: {error}"
            return
        if ends.is_node and self._pair(near, probers.take(ends.target), source, own, token):
            return
        near.ask(AimAt(address))
        self._near = _Side(ends.source_name, near, ProbeFlow(source, address, None, token), own.raw)
        if not own.icmp:
            self.problem = f"ICMP probes need root or CAP_NET_RAW on {ends.source_name}"
        elif not self._answers():
            self.problem = (
                f"{address} answers {'neither UDP probes nor' if ends.is_node else 'no'} ICMP echoes"
            )

    def measure_mtus(self, interface_map: InterfaceMap, added_s: float, deadline: float) -> list[TracedMtu]:
        """`added_s` is what a round trip may take now beyond its usual time."""
        patience_s = 0.08 + 1.5 * (self.trip_s + added_s)
        with ThreadPoolExecutor() as pool:
            sides = zip(self.directions, (self._near, self._far), strict=False)
            found = pool.map(
                lambda each: self._size(each[0], each[1], interface_map, patience_s, deadline), sides
            )
            return [each for sized in found for each in sized]

    def order_train(self, start: float, for_s: float, per_s: float, added_s: float = 0.0) -> int:
        assert self._near is not None
        self._trains += 1
        prober = self._near.prober
        patience_s = _LOST_AFTER_S + 2 * (self.trip_s + added_s)
        prober.child.send(SendTrain(self._trains, start + prober.clock.offset_s, for_s, per_s, patience_s))
        return self._trains

    def await_train(self, number: int) -> Train:
        assert self._near is not None
        answer = self._near.prober.await_train(number)
        trips_ms = [np.inf if each is None else each * 1e3 for each in answer.trips_s]
        return Train(np.array(answer.sent, float), np.array(trips_ms, float))

    def overflow(self) -> int:
        """How many packets the probers themselves have lost."""
        return sum(side.prober.ask(CountOverflow()).packets for side in (self._near, self._far) if side)

    def _pair(
        self, near: ProberClient, far: ProberClient, source: str, own: SocketsOpened, token: bytes
    ) -> bool:
        address = str(self.address)
        try:
            theirs = far.ask(OpenSockets(address, token))
        except Refused:  # the address is a NAT's, and not the node's own
            return False
        ports = (own.port, theirs.port)
        near.ask(AimAt(address, ports[1]))
        self._near = _Side(self.ends.source_name, near, ProbeFlow(source, address, ports, token), own.raw)
        if not self._answers():
            return False
        seen = far.ask(AimBack())
        back = ProbeFlow(address, seen.address, (ports[1], seen.port), token)
        self._far = _Side(self.ends.target, far, back, theirs.raw)
        return True

    def _answers(self) -> bool:
        trips_ms = self.await_train(self.order_train(time.monotonic(), 0.2, 100)).trips_ms
        answered = trips_ms[np.isfinite(trips_ms)]
        self.trip_s = float(np.median(answered)) / 1e3 if len(answered) else 0.0
        return len(answered) > 0

    def _size(
        self,
        direction: Direction,
        side: _Side | None,
        interface_map: InterfaceMap,
        patience_s: float,
        deadline: float,
    ) -> list[TracedMtu]:
        if self.problem or side is None:
            return [TracedMtu(PathMtu(direction=direction, problem=self.problem), self.ends.source_name)]
        if not side.has_raw_sockets:
            problem = f"don't-fragment probes need root or CAP_NET_RAW on {side.name}"
            return [TracedMtu(PathMtu(direction=direction, problem=problem), side.name)]
        volleys = 0

        def send(probes: Sequence[Probe]) -> Iterator[ProbeReply]:
            nonlocal volleys
            packets = [side.flow.craft(probe) for probe in probes]
            if time.monotonic() + patience_s > deadline:
                raise Unmeasured("the search ran out of time; raise probe_for")
            answer = side.prober.ask(SendVolley(packets, patience_s, first=not volleys))
            volleys += 1
            yield from (ProbeReply(probes[position], "unsent") for position in answer.too_big)
            yield from filter(None, map(side.flow.dissect, answer.heard))

        known = {
            each.mtu for interfaces in interface_map.nodes.values() for each in interfaces if each.addresses
        }
        try:
            found = find_mtu(send, {*known, *_USUAL_MTUS})
        except Unmeasured as error:
            return [TracedMtu(PathMtu(direction=direction, problem=str(error)), side.name)]
        is_one_way = direction == "round trip" and found.returned < found.mtu
        result = PathMtu(
            direction="forward" if is_one_way else direction,
            mtu=found.mtu,
            limit=found.limit,
            hop=interface_map.hop(side.name, found, echoed=direction == "round trip"),
            hops=tuple(map(interface_map.name, found.hops)),
        )
        way_back = [TracedMtu(_untried(found.returned), self.ends.target)] if is_one_way else []
        return [TracedMtu(result, side.name, found.hops), *way_back]


def _untried(returned: int) -> PathMtu:
    """A host that has learned a smaller path MTU fragments its replies, and so slips past a black hole."""
    why = (
        "large echoes came back fragmented or cut short, which can hide a black hole"
        if returned
        else "this kernel does not tell whether replies came back in fragments"
    )
    return PathMtu(direction="reverse", at_least=returned or None, problem=f"{why}; {NEEDS_A_PROBER}")
