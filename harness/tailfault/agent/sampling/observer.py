"""The half of the agent that only reads. On a node with no fault it runs alone, and needs no privilege."""

from __future__ import annotations

import contextlib
import os
import queue
import random
import select
import signal
import socket
import threading
import time
from collections.abc import Mapping, Sequence

from tailfault.agent.changes import ChangeError, Port
from tailfault.agent.kernel import links, netlink
from tailfault.agent.kernel.processes import ssh_session
from tailfault.agent.messages import Healed, Healing, Heartbeat, Hello, NodeFacts, StartSampling
from tailfault.agent.sampling.sampler import QUIET_BEFORE_EDGE_S, Sampler
from tailfault.wire.clock import ReadClock, read_clock
from tailfault.wire.lines import Reader, send
from tailfault.wire.messages import Failure, Handlers, Message

_ENDING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_SAMPLE_S = 0.1


class Observer:
    def __init__(self) -> None:
        self._outbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._sampler: Sampler | None = None
        self._lease_s = self._next_sample = float("inf")
        self._heard = time.monotonic()

    def run(self) -> None:
        self._writer.start()
        reason = "it failed"
        try:
            reason = self._serve()
        finally:
            self._outbox.put(Healing())
            self._outbox.put(Healed(reason, self._heal()))
            self._outbox.put(None)
            self._writer.join(1)

    def _handlers(self) -> Handlers:
        return dict(
            [
                Hello.handled_by(self._on_hello),
                ReadClock.handled_by(read_clock),
                Heartbeat.handled_by(lambda _: None),
                StartSampling.handled_by(self._on_start_sampling),
            ]
        )

    def _serve(self) -> str:
        """Returns why it ends."""
        handlers = self._handlers()
        orders, signals = Reader(handlers), _signals()
        while True:
            ready = select.select([orders.fileno(), signals.fileno()], [], [], self._idle_s())[0]
            if signals.fileno() in ready and _ENDING & set(signals.recv(256)):
                return "it was told to end by a signal"
            if orders.fileno() in ready:
                try:
                    for order in orders.read():
                        self._obey(order, handlers)
                except (EOFError, OSError):
                    return "the controller hung up"
                self._heard = time.monotonic()
            elif time.monotonic() - self._heard > self._lease_s:
                return f"it heard nothing from the controller for {self._lease_s:g} s"
            self._keep_time()

    def _idle_s(self) -> float:
        """A sample that is overdue is waiting for an edge to pass."""
        to_sample_s = self._next_sample - time.monotonic()
        return min(_SAMPLE_S, to_sample_s if to_sample_s > 0 else QUIET_BEFORE_EDGE_S, self._to_edge_s())

    def _keep_time(self) -> None:
        now = time.monotonic()
        if now >= self._next_sample and self._to_edge_s() > QUIET_BEFORE_EDGE_S:
            # Uneven, so that samples don't keep step with a camera, or with bursts that come every 100 ms.
            step_s = _SAMPLE_S * random.uniform(0.8, 1.2)
            self._next_sample = max(self._next_sample + step_s, now + _SAMPLE_S / 2)
            self._sample(now)

    def _to_edge_s(self) -> float:
        return float("inf")

    def _sample(self, now: float) -> None:
        if self._sampler:
            self._sampler.request(self._to_edge_s())

    def _lanes(self) -> Mapping[Port, Sequence[str]]:
        return {}

    def _heal(self) -> list[str]:
        return []

    def _obey(self, order: Message, handlers: Handlers) -> None:
        try:
            answer = handlers[type(order)](order)
        except (OSError, ChangeError) as error:
            answer = Failure(str(error))
        if answer:
            self._outbox.put(answer)

    def _journal_folder(self) -> str:
        return ""

    def _on_hello(self, order: Hello) -> NodeFacts:
        ssh = ssh_session()
        with contextlib.closing(netlink.Netlink(netlink.ROUTE)) as route:
            interfaces = list(links.interfaces(route).values())
        held = [address.partition("/")[0] for interface in interfaces for address in interface.addresses]
        own_ssh = ssh if ssh and ssh.server in held else None
        return NodeFacts(os.uname().release, interfaces, own_ssh, self._journal_folder())

    def _on_start_sampling(self, order: StartSampling) -> None:
        self._lease_s = min(self._lease_s, order.lease_s)
        self._next_sample = time.monotonic()
        with contextlib.suppress(RuntimeError):  # no thread can be had
            self._sampler = Sampler(order, self._lanes(), self._outbox.put)

    def _write(self) -> None:
        """On a thread of its own: a controller that has stopped reading must not hold up the healing."""
        with contextlib.suppress(OSError):
            while (message := self._outbox.get()) is not None:
                send(message)


def _signals() -> socket.socket:
    """Signals arrive as bytes to read, so that none can interrupt a change half made."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    for number in _ENDING:
        signal.signal(number, lambda *_: None)
    return receiver


if __name__ == "__main__":
    Observer().run()
