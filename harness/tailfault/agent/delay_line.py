"""netem's job for kernels that lack it: holds packets in an NFQUEUE and lets each go when it is due."""

from __future__ import annotations

import gc
import random
import time
from collections import deque
from collections.abc import Sequence

from tailfault.agent.helper import Selectable, Work, ask_for_priority, serve
from tailfault.agent.lines import Message
from tailfault.agent.packet_queue import PacketQueue


class DelayLine(Work):
    def __init__(self, seed: str) -> None:
        self._queue = PacketQueue()
        self._random = random.Random(seed)
        self._held: deque[tuple[float, int]] = deque()
        self._delay_s = self._jitter_s = self._loss = 0.0
        self._worst_lag_s = 0.0
        ask_for_priority()
        gc.disable()

    def greeting(self) -> Message:
        return {"queue": self._queue.number}

    def tune(self, delay_s: float, jitter_s: float, loss: float) -> None:
        self._delay_s, self._jitter_s, self._loss = delay_s, jitter_s, loss

    def settings(self) -> Message:
        return {"delay_s": self._delay_s, "jitter_s": self._jitter_s, "loss": self._loss}

    def lag(self) -> Message:
        worst_s, self._worst_lag_s = self._worst_lag_s, 0.0
        return {"lag_ms": worst_s * 1e3}

    def tally(self) -> Message:
        return {"seen": self._queue.last_id, "missed": self._queue.missed}

    def readable(self) -> Sequence[Selectable]:
        return (self._queue,)

    def advance(self) -> float | None:
        self._admit()
        self._release()
        return max(0.0, self._held[0][0] - time.monotonic()) if self._held else None

    def finish(self) -> None:
        """Closing the queue would drop what it holds."""
        self._admit()
        self._queue.accept_up_to(self._queue.last_id)

    def _admit(self) -> None:
        held, draw = self._held, self._random.random
        for packet, _ in self._queue.arrivals():
            if self._loss and draw() < self._loss:
                self._queue.drop(packet)
                continue
            due = time.monotonic() + self._delay_s
            if self._jitter_s:
                due += self._jitter_s * (2 * draw() - 1)
            held.append((max(due, held[-1][0]) if held else due, packet))

    def _release(self) -> None:
        held, now = self._held, time.monotonic()
        if not held or held[0][0] > now:
            return
        self._worst_lag_s = max(self._worst_lag_s, now - held[0][0])
        while held and held[0][0] <= now:
            _, last = held.popleft()
        self._queue.accept_up_to(last)


if __name__ == "__main__":
    serve(DelayLine)
