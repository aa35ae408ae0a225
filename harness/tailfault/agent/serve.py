"""The agent's loop. However it ends (hang-up, signal, lapsed lease or a bug of ours), the node is healed."""

from __future__ import annotations

import contextlib
import os
import queue
import select
import signal
import socket
import threading
import time
from dataclasses import asdict
from pathlib import Path

from tailfault.agent import journal
from tailfault.agent.changes import ChangeError
from tailfault.agent.helper import Helper, ask_for_priority
from tailfault.agent.lines import LineReader, Message, write_line
from tailfault.agent.network import KERNEL_ERRORS, Network
from tailfault.agent.nftables import Tables
from tailfault.agent.processes import ssh_connection
from tailfault.agent.tenancy import Tenancy
from tailfault.agent.timeline import Timeline

_SAMPLE_S = 0.1
_QUIET_BEFORE_EDGE_S = 0.01


class Agent:
    def __init__(self) -> None:
        self._network = Network()
        self._outbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._tenancy: Tenancy | None = None
        self._timeline: Timeline | None = None
        self._sink: Helper | None = None
        self._locks: list[socket.socket] = []
        self._lease_s = float("inf")
        self._heard = self._sampled = time.monotonic()

    def run(self) -> None:
        self._writer.start()
        reason = "it failed"
        try:
            reason = self._serve()
        finally:
            self._outbox.put({"type": "healing"})
            if self._timeline:
                self._timeline.abandon()
            leftovers = self._tenancy.heal() if self._tenancy else []
            if self._sink:
                self._sink.close()
            for lock in self._locks:
                lock.close()
            self._outbox.put({"type": "healed", "reason": reason, "leftovers": leftovers})
            self._outbox.put(None)
            self._writer.join(1)

    def _serve(self) -> str:
        orders, signals = LineReader(0), _signals()
        while True:
            ready = select.select([orders.fileno(), signals.fileno()], [], [], self._idle_s())[0]
            if signals.fileno() in ready:
                return "it was told to end by a signal"
            if ready:
                try:
                    for order in orders.read():
                        self._obey(order)
                except (EOFError, OSError):
                    return "the controller hung up"
                self._heard = time.monotonic()
            elif time.monotonic() - self._heard > self._lease_s:
                return f"it heard nothing from the controller for {self._lease_s:g} s"
            if self._timeline:
                self._keep_time(self._timeline)

    def _idle_s(self) -> float:
        edge = self._timeline.next_edge() if self._timeline else None
        return _SAMPLE_S / 2 if edge is None else min(_SAMPLE_S / 2, max(0.0, edge - time.monotonic()))

    def _keep_time(self, timeline: Timeline) -> None:
        for report in timeline.play():
            self._outbox.put(report)
        now = time.monotonic()
        if self._tenancy and now - self._sampled >= _SAMPLE_S and self._idle_s() > _QUIET_BEFORE_EDGE_S:
            self._sampled = now
            self._outbox.put({"type": "samples", "at": now, "readings": self._tenancy.sample()})

    def _obey(self, order: Message) -> None:
        try:
            answer = getattr(self, f"_on_{order['type']}")(order)
        except KERNEL_ERRORS as error:
            answer = {"type": "error", "message": str(error)}
        if answer:
            self._outbox.put(answer)

    def _on_hello(self, order: Message) -> Message:
        ssh = ssh_connection()
        interfaces = [asdict(interface) for interface in self._network.interfaces().values()]
        return {
            "type": "hello",
            "kernel": os.uname().release,
            "journals": str(journal.journal_folder()),
            "interfaces": interfaces,
            "ssh": ssh if ssh and self._network.holder_of(ssh["server"]) else None,
        }

    def _on_clock(self, order: Message) -> Message:
        return {"type": "clock", "now": time.monotonic()}

    def _on_heartbeat(self, order: Message) -> None:
        """Any message renews the lease."""

    def _on_recover(self, order: Message) -> Message:
        """`after` names a run whose agent may be alive yet, cut off and waiting out its lease."""
        deadline = time.monotonic() + order["patience_s"]
        folder = Path(order["folder"] or journal.journal_folder())
        while order["after"] and journal.is_held(folder, order["after"]):
            if time.monotonic() > deadline:
                return {
                    "type": "recovered",
                    "journals": 0,
                    "leftovers": ["its agent is alive and has not healed"],
                }
            time.sleep(0.1)
        restored, leftovers = 0, []
        for found in journal.abandoned(folder):
            restored += 1
            left = found.restore(self._network)
            if left:
                leftovers += [*left, f"once that is mended or meant to stay, delete {found.path}"]
        return {"type": "recovered", "journals": restored, "leftovers": leftovers}

    def _on_lock(self, order: Message) -> Message:
        self._locks += [_lock(interface) for interface in order["interfaces"]]
        return {"type": "locked"}

    def _on_listen(self, order: Message) -> Message:
        self._sink = Helper(
            "the sink", "tailfault.agent.flood_sink", address=order["address"], token=order["token"]
        )
        return {"type": "listening", "port": self._sink.greeting["port"]}

    def _on_prepare(self, order: Message) -> Message:
        _require_net_admin()
        self._tenancy = Tenancy(self._network, order)
        self._lease_s = order["lease_s"]
        return {"type": "prepared", **self._tenancy.install()}

    def _on_start(self, order: Message) -> None:
        assert self._tenancy is not None
        self._timeline = self._tenancy.timeline(order["zero"])
        ask_for_priority()

    def _write(self) -> None:
        """On a thread of its own: a controller that has stopped reading must not hold up the healing."""
        with contextlib.suppress(OSError):
            while (message := self._outbox.get()) is not None:
                write_line(1, message)


def _lock(interface: str) -> socket.socket:
    """An abstract socket belongs to the network namespace and is freed when its process dies."""
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0tailfault/{interface}")
    except OSError:
        raise ChangeError(f"another tailfault run has faults on {interface}; wait until it ends") from None
    return lock


def _signals() -> socket.socket:
    """Signals arrive as bytes to read, so that none can interrupt a change half made."""
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return receiver


def _require_net_admin() -> None:
    try:
        with contextlib.closing(Tables("tailfault")) as tables:
            tables.present()
    except PermissionError:
        raise ChangeError("faults need root, or CAP_NET_ADMIN and CAP_NET_RAW, on this node") from None
    except OSError as error:
        raise ChangeError(f"faults need nf_tables, which this kernel does not offer ({error})") from error
