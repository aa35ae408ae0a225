"""One core's worth of a noisy neighbour."""

from __future__ import annotations

import time

from tailfault.agent.helpers.helper import Work, serve
from tailfault.agent.lines import Message

_CYCLE_S = 0.02


class CpuHog(Work):
    def __init__(self) -> None:
        self._duty = 0.0
        self._began = self._burnt_before_s = 0.0

    def spin(self, duty: float) -> None:
        self._duty, self._began, self._burnt_before_s = duty, time.monotonic(), time.process_time()

    def rest(self) -> Message:
        """`achieved` is the share that it got of the CPU time that it wanted."""
        wanted_s, self._duty = self._duty * (time.monotonic() - self._began), 0.0
        return {"achieved": (time.process_time() - self._burnt_before_s) / wanted_s if wanted_s else 0.0}

    def advance(self) -> float | None:
        if not self._duty:
            return None
        until = time.monotonic() + self._duty * _CYCLE_S
        while time.monotonic() < until:
            pass
        return (1 - self._duty) * _CYCLE_S


if __name__ == "__main__":
    serve(CpuHog)
