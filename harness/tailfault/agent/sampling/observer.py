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
from dataclasses import asdict

from tailfault.agent.changes import ChangeError, Port
from tailfault.agent.kernel import links, netlink
from tailfault.agent.kernel.processes import ssh_connection
from tailfault.agent.lines import LineReader, Message, write_line
from tailfault.agent.sampling.sampler import QUIET_BEFORE_EDGE_S, Sampler

_ENDING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_SAMPLE_S = 0.1


class Observer:
    """Each order calls the method `_on_TYPE`."""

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
            self._outbox.put({"type": "healing"})
            self._outbox.put({"type": "healed", "reason": reason, "leftovers": self._heal()})
            self._outbox.put(None)
            self._writer.join(1)

    def _serve(self) -> str:
        orders, signals = LineReader(0), _signals()
        while True:
            ready = select.select([orders.fileno(), signals.fileno()], [], [], self._idle_s())[0]
            if signals.fileno() in ready and _ENDING & set(signals.recv(256)):
                return "it was told to end by a signal"
            if orders.fileno() in ready:
                try:
                    for order in orders.read():
                        self._obey(order)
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

    def _obey(self, order: Message) -> None:
        try:
            answer = getattr(self, f"_on_{order['type']}")(order)
        except (OSError, ChangeError) as error:
            answer = {"type": "error", "message": str(error)}
        if answer:
            self._outbox.put(answer)

    def _on_hello(self, order: Message) -> Message:
        ssh = ssh_connection()
        with contextlib.closing(netlink.Netlink(netlink.ROUTE)) as route:
            interfaces = links.interfaces(route).values()
        held = [address.partition("/")[0] for interface in interfaces for address in interface.addresses]
        return {
            "type": "hello",
            "kernel": os.uname().release,
            "journals": "",
            "interfaces": [asdict(interface) for interface in interfaces],
            "ssh": ssh if ssh and ssh["server"] in held else None,
        }

    def _on_clock(self, order: Message) -> Message:
        return {"type": "clock", "now": time.monotonic()}

    def _on_heartbeat(self, order: Message) -> None:
        """Any message renews the lease."""

    def _on_watch(self, order: Message) -> None:
        self._lease_s = min(self._lease_s, order["lease_s"])
        self._next_sample = time.monotonic()
        with contextlib.suppress(RuntimeError):  # no thread can be had
            self._sampler = Sampler(order, self._lanes(), self._outbox.put)

    def _write(self) -> None:
        """On a thread of its own: a controller that has stopped reading must not hold up the healing."""
        with contextlib.suppress(OSError):
            while (message := self._outbox.get()) is not None:
                write_line(1, message)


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
