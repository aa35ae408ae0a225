"""One core's worth of a noisy neighbour."""

from __future__ import annotations

import time

from tailfault.agent.helpers.messages import Achieved, Burn, Rest, StartCpuHog
from tailfault.agent.helpers.work import Work, serve
from tailfault.wire.messages import Handlers

_CYCLE_S = 0.02


class CpuHog(Work):
    def __init__(self, order: StartCpuHog) -> None:
        self._duty = 0.0
        self._began = self._burnt_before_s = 0.0

    def handlers(self) -> Handlers:
        return dict([Burn.handled_by(self._on_burn), Rest.handled_by(self._on_rest)])

    def _on_burn(self, order: Burn) -> None:
        self._duty, self._began, self._burnt_before_s = order.duty, time.monotonic(), time.process_time()

    def _on_rest(self, order: Rest) -> Achieved:
        wanted_s, self._duty = self._duty * (time.monotonic() - self._began), 0.0
        return Achieved((time.process_time() - self._burnt_before_s) / wanted_s if wanted_s else 0.0)

    def advance(self) -> float | None:
        if not self._duty:
            return None
        until = time.monotonic() + self._duty * _CYCLE_S
        while time.monotonic() < until:
            pass
        return (1 - self._duty) * _CYCLE_S


if __name__ == "__main__":
    serve(StartCpuHog, CpuHog)
