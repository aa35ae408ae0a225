"""Hands each request to the caller of the stretch in which it is due: another build's, or one that hedges."""

from collections import deque
from collections.abc import Callable, Sequence

from tailfault.loadgen.worker.caller import Caller, OnEnd
from tailfault.loadgen.worker.exchange import Exchange


class Switchboard:
    def __init__(
        self, usual: Caller, stretches: Sequence[Callable[[], Caller]], changes: Sequence[Sequence[int]]
    ) -> None:
        """A change is a request's number, and from there on a stretch's position plus one, or 0 for none."""
        self.order = usual.order
        self._stretches = (lambda: usual, *stretches)
        self._changes = deque(changes)
        self._caller = usual

    def prepare(self, index: int, due: float, now: float, edges: Sequence[float], on_end: OnEnd) -> Exchange:
        while self._changes and self._changes[0][0] <= index:
            self._caller = self._stretches[self._changes.popleft()[1]]()
        return self._caller.prepare(index, due, now, edges, on_end)

    def send(self, exchange: Exchange) -> None:
        """The one that was prepared last."""
        self._caller.send(exchange)
