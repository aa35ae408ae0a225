"""Keeps what was measured while one of our own processes was frozen from being judged.

A frozen simulator's or relay's timeouts would pass for the service's, and a frozen agent's fault for the
control's. So the workers' records count only up to a watermark, and only once all of those processes have
been heard from after it. The simulator and the relay report their lag several times a second.
"""

from collections import deque
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from tailfault.records import LAG_SERIES, Sample

_MOST_SILENCE_S = 10.0
_LONGEST_POLL_S = 1.0


class Watermark(NamedTuple):
    """How far the workers' records go, as in a `LoadUpdate`."""

    settled_s: float = 0.0
    finished: bool = False


class Heartbeats:
    def __init__(self) -> None:
        self._heard_s: dict[str, float] = {}
        self._silence_s: dict[str, float] = {}
        self._polled_s = 0.0
        self._pending: deque[tuple[float, Watermark]] = deque()
        self.confirmed = Watermark()
        """The latest watermark after which every one of them has spoken."""

    def hear(self, now_s: float, samples: Iterable[Sample]) -> str | None:
        """Why the run cannot go on, if one has been silent for too long."""
        # A long pause between polls is ours, as after Ctrl-Z, and their news may not be read yet.
        waited_s, self._polled_s = min(now_s - self._polled_s, _LONGEST_POLL_S), now_s
        self._silence_s = {source: silence_s + waited_s for source, silence_s in self._silence_s.items()}
        for source in {sample.source for sample in samples if sample.series == LAG_SERIES}:
            self._heard_s[source], self._silence_s[source] = now_s, 0.0
        for source, silence_s in self._silence_s.items():
            if silence_s > _MOST_SILENCE_S:
                return f"the {source} said nothing for {_MOST_SILENCE_S:g} s"
        return None

    def add(self, now_s: float, watermark: Watermark, agents_heard_s: float = inf) -> None:
        self._pending.append((now_s, watermark))
        all_heard_s = min([agents_heard_s, *self._heard_s.values()])
        while self._pending and self._pending[0][0] < all_heard_s:
            _, self.confirmed = self._pending.popleft()
