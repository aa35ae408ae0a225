"""Plays a check's programme: the agents hold what it says, and the probers probe meanwhile."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tailfault.agent.changes import PortChange, Watch
from tailfault.analysis.stats.percentiles import count_failed
from tailfault.errors import EnvironmentFailure
from tailfault.experiments.agents.injector import Injector
from tailfault.faults.fault import bit_rate
from tailfault.features.check.hops import Atlas
from tailfault.features.check.path import Leg, Sized
from tailfault.features.check.probers import Probers
from tailfault.features.check.programme import LOAD, SWITCH, Held, Part, Programme, Slot
from tailfault.features.check.results import Route
from tailfault.features.check.trains import Train
from tailfault.records import LAG_SERIES, Sample
from tailfault.store.model import Delivery

_HEAD_START_S = 0.1
_POLL_S = 0.05
_LAST_REPORTS_S = 10.0
_ENOUGH_OF_THE_LOAD = 0.8

Key = tuple[str, Route, Part]
"""The first is a path's name."""


@dataclass
class Observed:
    atlas: Atlas
    """As it was while the working path was probed."""
    mtus: dict[Key, list[Sized]] = field(default_factory=dict)
    trains: dict[Key, Train] = field(default_factory=dict)
    own_lag_ms: dict[Key, float] = field(default_factory=dict)
    voided: dict[Key, str] = field(default_factory=dict)
    """Why what was measured is not of the condition that it should be."""
    doubts: dict[Key, str] = field(default_factory=dict)
    """Why it may flatter the path."""

    def size(self, legs: Sequence[Leg], route: Route, atlas: Atlas, added_s: float, deadline: float) -> None:
        with ThreadPoolExecutor() as pool:
            found = pool.map(lambda leg: leg.measure_mtus(atlas, added_s, deadline), legs)
            self.mtus |= {(leg.ends.name, route, "mtu"): each for leg, each in zip(legs, found, strict=True)}


@dataclass
class Play:
    programme: Programme
    held: Held
    legs: Sequence[Leg]
    probers: Probers
    injector: Injector | None
    observed: Observed
    _deliveries: dict[tuple[str, int], Delivery] = field(default_factory=dict)
    _lags: list[Sample] = field(default_factory=list)

    def to_the_end(self, per_s: Mapping[Part, float]) -> None:
        zero = time.monotonic() + _HEAD_START_S
        if self.injector:
            self.injector.start(zero)
        ordered = {
            (position, slot): leg.order_train(
                zero + slot.start_s, slot.end_s - slot.start_s, per_s[slot.part], slot.added_s
            )
            for position, leg in enumerate(self.legs)
            for slot in self.programme.slots
            if slot.part != "mtu"
        }
        for slot in self.programme.slots:
            self._wait(zero + slot.start_s)
            if slot.part == "mtu":
                atlas = self.probers.atlas()
                self.observed.size(self.legs, slot.route, atlas, slot.added_s, zero + slot.end_s)
                if slot.route == "working":
                    self.observed.atlas = atlas
            elif slot.part == "loaded":
                self._weigh_load(slot, zero)
        deadline = zero + max((each.step.end_s for each in self.programme.steps), default=0) + _LAST_REPORTS_S
        while self.injector and not self.injector.all_delivered and time.monotonic() < deadline:
            self._wait(time.monotonic() + _POLL_S)
        for (position, slot), number in ordered.items():
            leg = self.legs[position]
            self.observed.trains[leg.ends.name, slot.route, slot.part] = leg.await_train(number)
        for leg in self.legs:
            overflow = leg.overflow()
            for slot in self.programme.slots:
                self._account(leg, slot, overflow)

    def _wait(self, until: float) -> None:
        while (left_s := until - time.monotonic()) > 0:
            time.sleep(min(left_s, _POLL_S))
            if self.injector:
                deliveries, samples, failure = self.injector.poll()
                if failure:
                    raise EnvironmentFailure(failure)
                self._deliveries |= {(each.fault, each.window): each for each in deliveries}
                self._lags += [
                    each for each in samples if (each.source, each.series) == ("delay line", LAG_SERIES)
                ]

    def _weigh_load(self, slot: Slot, zero: float) -> None:
        """A flood that was sent may not have crossed, so the far node's counters say what did."""
        assert self.held.load is not None
        ends, bits_per_s = self.held.load
        reader = self.probers.reader(ends.target)
        names = [name for name, addresses in reader.interfaces.items() if addresses and name != "lo"]
        before = [reader.order("received", interface=name) for name in names]
        self._wait(zero + slot.end_s - 2 * _POLL_S)
        after = [reader.order("received", interface=name) for name in names]
        arrived = sum(
            8 * (last["bytes"] - first["bytes"]) / (last["at"] - first["at"])
            for first, last in zip(before, after, strict=True)
        )
        if arrived < _ENOUGH_OF_THE_LOAD * bits_per_s:
            doubt = f"only {bit_rate(arrived)} of the load's {bit_rate(bits_per_s)} arrived"
            self.observed.doubts[ends.name, slot.route, slot.part] = doubt

    def _account(self, leg: Leg, slot: Slot, overflow: int) -> None:
        key = (leg.ends.name, slot.route, slot.part)
        if overflow and key in self.observed.trains and count_failed(self.observed.trains[key].delays_ms()):
            self.observed.voided[key] = f"our probers fell behind and lost {overflow:,} packets themselves"
        holds = [(self.held.fault[0], 0)] if self.held.fault else []
        holds += [(SWITCH, 0)] if slot.route == "protect" else []
        holds += [(LOAD, int(slot.route == "protect"))] if slot.part == "loaded" else []
        if self.held.fault and not self._is_on(self.held.fault[0], slot):
            self.observed.voided[key] = (
                f"{self.held.fault[0]} was not on during these probes; `tailfault run` measures brief faults"
            )
        elif problem := next(filter(None, (self._problem(leg, *each) for each in holds)), None):
            self.observed.voided[key] = problem
        # A round trip crosses a delay line each way, so the two worst lags can add up.
        lags = sorted(each.value for each in self._lags if slot.start_s < each.at_s <= slot.end_s + 0.15)
        self.observed.own_lag_ms[key] = sum(lags[-2:])

    def _is_on(self, name: str, slot: Slot) -> bool:
        steps = [each.step for each in self.programme.steps if not isinstance(each.step.change, Watch)]
        return any(
            each.fault == name and each.start_s < slot.end_s and slot.start_s < each.end_s for each in steps
        )

    def _problem(self, leg: Leg, name: str, window: int) -> str | None:
        delivery = self._deliveries.get((name, window))
        if delivery is None or not delivery.confirmed:
            return f"{name} was not confirmed: {delivery.problem if delivery else 'its agent did not report'}"
        steps = [each.step for each in self.programme.steps if each.step.fault == name]
        if any(isinstance(each.change, PortChange) for each in steps) and not delivery.packets[leg.ends.name]:
            return f"no probe of this path met {name}"
        return None
