"""Changes to how the node routes and sends chosen flows. They outlive the agent, so they need the journal."""

from __future__ import annotations

import socket
from collections import Counter
from collections.abc import Sequence

from tailfault.agent import undo
from tailfault.agent.changes import ChangeError, SegmentLimit, Sysctl
from tailfault.agent.kernel import policy
from tailfault.agent.kernel.network import can_write_sysctl, read_sysctl, write_sysctl
from tailfault.agent.kernel.policy import PolicyTable
from tailfault.agent.kernel.routes import RouteEntry
from tailfault.agent.switches.switch import Switch, SwitchContext
from tailfault.agent.switches.tap import at_output
from tailfault.agent.undo import Undo, plan_undo

_IPV4_HEADER_BYTES = 40
_LEAST_IPV6_MTU = 1280


class Routing:
    """One switch's table, and the rules that lead to it."""

    def __init__(self, context: SwitchContext) -> None:
        self.table = PolicyTable(context.new_table_number())
        self._size = (0, 0)
        if self.table.size() != self._size:
            raise ChangeError(f"the routing table {self.table.number} is in use; run it again")

    def undo(self) -> Undo:
        number = self.table.number
        return plan_undo(undo.delete_policy, f"delete the routing table {number} and its rules", table=number)

    def require_support(self) -> None:
        if not self.table.has_rules():
            raise ChangeError("it takes policy routing, which this kernel does not offer")

    def apply(self, routes: Sequence[RouteEntry], rules: Sequence[RouteEntry]) -> None:
        self._size = (len(routes), len(rules))
        self.table.fill(routes)
        self.table.lead_here(rules)

    def clear(self) -> None:
        self._size = (0, 0)
        self.table.clear()

    def check(self) -> None:
        if (found := self.table.size()) != self._size:
            raise ChangeError(f"its routes and rules read back as {found}, not {self._size}")


class SegmentLimitSwitch(Switch[SegmentLimit]):
    """The flows use a copy of the main table with a smaller MTU, which open connections follow both ways."""

    def __init__(self, context: SwitchContext, fault: str, changes: Sequence[SegmentLimit]) -> None:
        super().__init__(context, fault, changes)
        self._routing = Routing(context)
        self._rules = policy.rules_for([*context.workloads.values(), *context.sinks.values()], own_only=True)
        self._families = [rule.family for rule in self._rules]
        self._routing.table.main_routes(self._families)  # refuses now a table that it could not copy
        if socket.AF_INET6 in self._families and self.first.mss + _IPV4_HEADER_BYTES < _LEAST_IPV6_MTU:
            raise ChangeError(f"IPv6 has no MTU under {_LEAST_IPV6_MTU}, so use an mss of at least 1240")

    def undos(self) -> list[Undo]:
        return [self._routing.undo()]

    def install(self) -> None:
        self._routing.require_support()
        self._meter = self.context.new_tap(at_output())
        self._meter.install((), (), self.context.workloads)

    def engage(self, change: SegmentLimit, for_s: float) -> None:
        mtus = {each.index: each.mtu for each in self.context.network.interfaces().values()}
        routes = self._routing.table.main_routes(self._families)
        mtu = change.mss + _IPV4_HEADER_BYTES
        self._routing.apply([policy.capped(route, mtu, mtus) for route in routes], self._rules)
        self._meter.open()

    def check_engaged(self, change: SegmentLimit) -> None:
        self._routing.check()

    def release(self) -> None:
        self._routing.clear()
        self._meter.close()

    def check_released(self) -> None:
        self._routing.check()

    def take_counts(self) -> Counter[str]:
        return self._meter.take_counts()


class SysctlSwitch(Switch[Sysctl]):
    def __init__(self, context: SwitchContext, fault: str, changes: Sequence[Sysctl]) -> None:
        super().__init__(context, fault, changes)
        self._name, value = self.first.name, self.first.value
        if not can_write_sysctl(self._name):
            raise ChangeError(f"it cannot write {self._name}; is its /proc/sys read-only?")
        self._usual = read_sysctl(self._name)
        # One window's change may go on just before another's goes off.
        self._held: dict[str, int] = context.shared.setdefault((Sysctl, self._name), {})
        if self._usual == value and self.first.is_the_remedy:
            context.notes.append(f"{self._name} is {value} already, so {fault} changes nothing there")

    def undos(self) -> list[Undo]:
        what = f"set {self._name} to {self._usual}"
        return [
            plan_undo(undo.restore_sysctl, what, name=self._name, usual=self._usual, ours=self.first.value)
        ]

    def engage(self, change: Sysctl, for_s: float) -> None:
        self._held[self.fault] = change.value
        write_sysctl(self._name, self._wanted())

    def check_engaged(self, change: Sysctl) -> None:
        self.check_released()

    def release(self) -> None:
        self._held.pop(self.fault, None)
        write_sysctl(self._name, self._wanted())

    def check_released(self) -> None:
        if (found := read_sysctl(self._name)) != self._wanted():
            raise ChangeError(f"{self._name} reads back {found}, not {self._wanted()}")

    def _wanted(self) -> int:
        return next(reversed(self._held.values()), self._usual)
