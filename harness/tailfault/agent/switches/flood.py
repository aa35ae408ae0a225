"""Starts and stops a flood's source."""

from __future__ import annotations

from collections import Counter

from tailfault.agent.changes import ChangeError, Flood
from tailfault.agent.switches.switch import Switch


class FloodSwitch(Switch[Flood]):
    _has_dialled = False

    def install(self) -> None:
        sink = self.site.sinks[self.first.to]
        self._source = self.site.start_helper(
            "the flood",
            "flood_source",
            address=sink.address,
            port=sink.port,
            token=self.site.token,
            congestion_control=self.first.congestion_control if self.first.protocol == "tcp" else None,
        )

    def get_ready(self, change: Flood) -> None:
        if not self._has_dialled:
            self._has_dialled = True
            self._source.tell("dial", flows=change.flows)

    def engage(self, change: Flood, for_s: float) -> None:
        self._has_dialled = False
        self._source.tell("flood", flows=change.flows, bits_per_s=change.bits_per_s)

    def release(self) -> None:
        self._source.tell("rest")

    def take_counts(self) -> Counter[str]:
        if not self._source.ask("tally")["sent_bytes"]:
            raise ChangeError(f"the flood to {self.first.to} sent nothing")
        return Counter()
