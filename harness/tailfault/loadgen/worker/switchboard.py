"""Hands each request to the caller of the stretch in which it is due: another build's, or one that hedges."""

from collections.abc import Callable, Sequence

from tailfault.loadgen.worker.caller import Caller, OnEnd
from tailfault.loadgen.worker.exchange import Exchange


class Switchboard:
    def __init__(
        self, usual: Caller, stretches: Sequence[Callable[[], Caller]], stretch_of: Sequence[int]
    ) -> None:
        """`stretch_of` has, for each request, its stretch's position plus one, or 0 for the usual way."""
        self.order = usual.order
        self._stretches = (lambda: usual, *stretches)
        self._stretch_of = stretch_of
        self._stretch = 0
        self._caller = usual

    def prepare(self, index: int, due: float, now: float, edges: Sequence[float], on_end: OnEnd) -> Exchange:
        if (stretch := self._stretch_of[index]) != self._stretch:
            self._stretch, self._caller = stretch, self._stretches[stretch]()
        return self._caller.prepare(index, due, now, edges, on_end)

    def send(self, exchange: Exchange) -> None:
        """The one that was prepared last."""
        self._caller.send(exchange)
