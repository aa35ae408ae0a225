"""How a due request becomes traffic. The sender keeps the schedule, and knows nothing of what it sends."""

import secrets
from collections.abc import Callable, Sequence
from typing import Protocol

from tailfault.loadgen.chat_stream import ChatStream
from tailfault.loadgen.worker.connection import Pool
from tailfault.loadgen.worker.exchange import Exchange, Order

OnEnd = Callable[[Exchange], None]


class Caller(Protocol):
    """Two steps, because a request can end while it is being sent, and must be on the books by then."""

    order: Order

    def prepare(
        self, index: int, due: float, now: float, edges: Sequence[float], on_end: OnEnd
    ) -> Exchange: ...

    def send(self, exchange: Exchange) -> None: ...


class DirectCaller:
    """One request to one target."""

    def __init__(self, order: Order, pool: Pool) -> None:
        self.order = order
        self._pool = pool
        self._salt = secrets.randbits(32)

    def prepare(self, index: int, due: float, now: float, edges: Sequence[float], on_end: OnEnd) -> Exchange:
        order = self.order
        stream = ChatStream(edges) if order.streams else None
        return Exchange(order, index, order.script.request(index, self._salt), due, now, stream, on_end)

    def send(self, exchange: Exchange) -> None:
        self._pool.send(exchange)
