"""How a due request becomes traffic. The sender keeps the schedule, and knows nothing of what it sends."""

from collections.abc import Callable, Sequence
from typing import Protocol

from tailfault.loadgen.protocols.chat_stream import ChatStream
from tailfault.loadgen.worker.exchange import Exchange, Order
from tailfault.loadgen.worker.history import History
from tailfault.workloads.script import ChatScript

OnEnd = Callable[[Exchange], None]


class Caller(Protocol):
    """Two steps, because a request can end while it is being sent, and must be on the books by then."""

    order: Order

    def prepare(
        self, index: int, due: float, now: float, edges: Sequence[float], on_end: OnEnd
    ) -> Exchange: ...

    def send(self, exchange: Exchange) -> None: ...


class Connections(Protocol):
    def send(self, exchange: Exchange) -> None: ...

    def restock(self, order: Order) -> None: ...


class DirectCaller:
    """One request to one target."""

    def __init__(self, order: Order, pool: Connections, answers: dict[int, bytes] | None = None) -> None:
        """Callers that share `answers` carry on each other's conversations."""
        self.order = order
        self._pool = pool
        self._answers = {} if answers is None else answers
        script = order.script
        self._history: History | None = None
        if isinstance(script, ChatScript) and any(script.requests.previous):
            self._history = History(script, self._answers)

    def prepare(self, index: int, due: float, now: float, edges: Sequence[float], on_end: OnEnd) -> Exchange:
        order = self.order
        stream = ChatStream(edges) if order.streams else None
        history = self._history
        if history is None:
            return Exchange(order, index, order.script.request(index, order.salt), due, now, stream, on_end)

        def remember(ended: Exchange) -> None:
            history.hear(ended)
            on_end(ended)

        exchange = Exchange(order, index, history.request(index, order.salt), due, now, stream, remember)
        history.listen_to(exchange)
        return exchange

    def send(self, exchange: Exchange) -> None:
        self._pool.send(exchange)

    def restock(self) -> None:
        self._pool.restock(self.order)

    def recall(self, index: int) -> dict[int, bytes]:
        """The answers that a request will quote, which preparing a conversation's last turn forgets."""
        return self._history.before(index) if self._history else {}

    def remind(self, answers: dict[int, bytes]) -> None:
        self._answers.update(answers)
