"""Changes that are processes on the node: a CPU hog, a flood's source, and the user's own commands."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from tailfault.agent.changes import ChangeError, Command, Flood, Spin
from tailfault.agent.helpers.command_runner import STOP_PATIENCE_S
from tailfault.agent.helpers.helper import Helper
from tailfault.agent.helpers.messages import (
    Achieved,
    BeginCommand,
    BeginFlood,
    Burn,
    CheckCommand,
    ConnectFlows,
    CountBytes,
    EndFlood,
    HaltCommand,
    Rest,
    StartCpuHog,
    StartRunner,
    StartSource,
)
from tailfault.agent.journal import journal_folder
from tailfault.agent.switches.switch import FatalChangeError, Switch, SwitchContext
from tailfault.agent.undo import Undo, plan_undo, stop_command

_LEAST_OF_A_CORE = 0.1


class SpinSwitch(Switch[Spin]):
    def install(self) -> None:
        workers = self.first.workers or len(os.sched_getaffinity(0))
        self._hogs: list[Helper] = []
        for _ in range(workers):
            self._hogs.append(self.context.new_helper("the CPU hog", "cpu_hog"))
            self._hogs[-1].start(StartCpuHog())

    def engage(self, change: Spin, for_s: float) -> None:
        for hog in self._hogs:
            hog.tell(Burn(change.duty))

    def release(self) -> None:
        for hog in self._hogs:
            hog.tell(Rest())

    def is_winding_down(self) -> bool:
        return any(hog.is_busy() for hog in self._hogs)

    def take_counts(self) -> Counter[str]:
        answers = [hog.wait() for hog in self._hogs]
        if sum(each.share for each in answers if isinstance(each, Achieved)) < _LEAST_OF_A_CORE:
            raise ChangeError("the CPU hog got almost no CPU")
        return Counter()


class CommandSwitch(Switch[Command]):
    def __init__(self, context: SwitchContext, fault: str, changes: Sequence[Command]) -> None:
        super().__init__(context, fault, changes)
        self._tag = context.new_name()
        self._marker = str(journal_folder() / f"{self._tag}.on") if context.journalled else None

    def undos(self) -> list[Undo]:
        if self._marker is None:
            return []
        what = f"stop the command of {self.fault}"
        return [plan_undo(stop_command, what, stop=self.first.stop, tag=self._tag, marker=self._marker)]

    def install(self) -> None:
        self._runner = self.context.new_helper("the command", "command_runner")
        self._runner.start(StartRunner(self.first.start, self.first.stop, self._tag, self._marker))
        self._runner.grace_s = STOP_PATIENCE_S + 5

    def engage(self, change: Command, for_s: float) -> None:
        was_busy = self._runner.is_busy()
        self._runner.tell(BeginCommand())
        if was_busy:
            raise ChangeError("its last `stop` was still running; lengthen the washout")

    def keep_time(self) -> None:
        if not self._runner.is_busy():
            self._check_runner()
            self._runner.tell(CheckCommand())

    def release(self) -> None:
        self._runner.tell(HaltCommand())

    def is_winding_down(self) -> bool:
        return self._runner.is_busy()

    def take_counts(self) -> Counter[str]:
        self._check_runner()
        return Counter()

    def _check_runner(self) -> None:
        try:
            self._runner.wait()
        except ChangeError as error:
            raise FatalChangeError(str(error)) from error


class FloodSwitch(Switch[Flood]):
    _has_connected = False

    def install(self) -> None:
        sink = self.context.sinks[self.first.to]
        assert sink.address and sink.port
        congestion_control = self.first.congestion_control if self.first.protocol == "tcp" else None
        self._source = self.context.new_helper("the flood", "flood_source")
        self._source.start(StartSource(sink.address, sink.port, self.context.token, congestion_control))

    def get_ready(self, change: Flood) -> None:
        if not self._has_connected:
            self._has_connected = True
            self._source.tell(ConnectFlows(change.flows))

    def engage(self, change: Flood, for_s: float) -> None:
        self._has_connected = False
        self._source.tell(BeginFlood(change.flows, change.bits_per_s))

    def release(self) -> None:
        self._source.tell(EndFlood())

    def take_counts(self) -> Counter[str]:
        if not self._source.ask(CountBytes()).payload_bytes:
            raise ChangeError(f"the flood to {self.first.to} sent nothing")
        return Counter()
