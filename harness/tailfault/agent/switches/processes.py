"""Changes that are processes on the node: a CPU hog, a flood's source, and the user's own commands."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from tailfault.agent.changes import ChangeError, Command, Flood, Spin
from tailfault.agent.helpers.command_runner import STOP_PATIENCE_S
from tailfault.agent.journal import journal_folder
from tailfault.agent.switches.switch import FatalChangeError, Switch, SwitchContext
from tailfault.agent.undo import Undo, plan_undo, stop_command

_LEAST_OF_A_CORE = 0.1


class SpinSwitch(Switch[Spin]):
    def install(self) -> None:
        workers = self.first.workers or len(os.sched_getaffinity(0))
        self._hogs = [self.context.start_helper("the CPU hog", "cpu_hog") for _ in range(workers)]

    def engage(self, change: Spin, for_s: float) -> None:
        for hog in self._hogs:
            hog.tell("spin", duty=change.duty)

    def release(self) -> None:
        for hog in self._hogs:
            hog.tell("rest")

    def is_winding_down(self) -> bool:
        return any(hog.is_busy() for hog in self._hogs)

    def take_counts(self) -> Counter[str]:
        if sum(hog.wait().get("achieved", 0) for hog in self._hogs) < _LEAST_OF_A_CORE:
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
        commands = {"start": self.first.start, "stop": self.first.stop}
        self._runner = self.context.start_helper(
            "the command", "command_runner", tag=self._tag, marker=self._marker, **commands
        )
        self._runner.grace_s = STOP_PATIENCE_S + 5

    def engage(self, change: Command, for_s: float) -> None:
        was_busy = self._runner.is_busy()
        self._runner.tell("run")
        if was_busy:
            raise ChangeError("its last `stop` was still running; lengthen the washout")

    def keep_time(self) -> None:
        if not self._runner.is_busy():
            self._check_runner()
            self._runner.tell("check")

    def release(self) -> None:
        self._runner.tell("halt")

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
        self._source = self.context.start_helper(
            "the flood",
            "flood_source",
            address=sink.address,
            port=sink.port,
            token=self.context.token,
            congestion_control=self.first.congestion_control if self.first.protocol == "tcp" else None,
        )

    def get_ready(self, change: Flood) -> None:
        if not self._has_connected:
            self._has_connected = True
            self._source.tell("dial", flows=change.flows)

    def engage(self, change: Flood, for_s: float) -> None:
        self._has_connected = False
        self._source.tell("flood", flows=change.flows, bits_per_s=change.bits_per_s)

    def release(self) -> None:
        self._source.tell("rest")

    def take_counts(self) -> Counter[str]:
        if not self._source.ask("tally")["sent_bytes"]:
            raise ChangeError(f"the flood to {self.first.to} sent nothing")
        return Counter()
