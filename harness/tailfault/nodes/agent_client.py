"""The controller's end of one agent."""

import threading
import time
from dataclasses import dataclass
from typing import Any

from tailfault.errors import EnvironmentFailure
from tailfault.nodes.child import Message
from tailfault.nodes.node import AGENT, Node

LEASE_S = 4.0

_HEARTBEAT_S = 0.5
_PATIENCE_S = 60.0
_HEALING_S = 45.0
_CLOCK_TRIPS = 8


@dataclass(frozen=True)
class Recovery:
    journals: int
    leftovers: list[str]


class AgentClient:
    """The constructor only starts the process, so that several agents start at once; `greet` waits for it."""

    def __init__(self, node: Node, module: str = AGENT, role: str = "the agent") -> None:
        self.node = node
        self.child = node.start(role, module)
        self.kernel = self.journal_folder = ""
        self.interfaces: dict[str, list[str]] = {}
        """Each interface's addresses, with their prefix lengths."""
        self.ssh: Message | None = None
        """The `client`, `server` and `port` of the SSH session that it runs in, if that is on its network."""
        self.clock_offset_s = 0.0
        """What to add to our monotonic clock to get the agent's."""
        self.clock_error_s = 0.0
        self.is_healing = False
        self._hung_up = threading.Event()
        threading.Thread(target=self._renew_lease, daemon=True).start()

    def ask(self, order: str, answer: str, **fields: Any) -> Message:
        self.child.send({"type": order, **fields})
        return self.child.expect(answer, _PATIENCE_S)

    def greet(self) -> None:
        hello = self.ask("hello", "hello")
        self.kernel, self.journal_folder = hello["kernel"], hello["journals"]
        self.interfaces = {interface["name"]: interface["addresses"] for interface in hello["interfaces"]}
        self.ssh = hello["ssh"]
        self.clock_error_s, offset_s = min(self._clock_trip() for _ in range(_CLOCK_TRIPS))
        # An offset within its own error is what a shared clock looks like.
        self.clock_offset_s = 0.0 if abs(offset_s) <= self.clock_error_s else offset_s

    def recover(self, after: str | None = None, folder: str | None = None) -> Recovery:
        """Finishes what dead agents left undone here, once the agent of the run named `after` has ended."""
        answer = self.ask("recover", "recovered", after=after, folder=folder, patience_s=_HEALING_S)
        return Recovery(answer["journals"], answer["leftovers"])

    def hang_up(self) -> None:
        """Makes it heal the node and end."""
        self._hung_up.set()
        self.child.hang_up()

    def await_healing(self, lease_s: float = LEASE_S) -> list[str] | None:
        """What it could not restore, or None if it ended, or had to be killed, without saying."""
        self.hang_up()
        try:
            if not self.is_healing:
                self.child.expect("healing", 2 * lease_s)
            leftovers: list[str] = self.child.expect("healed", _HEALING_S)["leftovers"]
        except EnvironmentFailure:
            return None
        finally:
            self.child.close()
        return leftovers

    def _clock_trip(self) -> tuple[float, float]:
        sent = time.monotonic()
        theirs: float = self.ask("clock", "clock")["now"]
        half_trip_s = (time.monotonic() - sent) / 2
        return half_trip_s, theirs - sent - half_trip_s

    def _renew_lease(self) -> None:
        while not self._hung_up.wait(_HEARTBEAT_S):
            self.child.send({"type": "heartbeat"})


def recover_node(node: Node, after: str | None, folder: str | None) -> Recovery:
    agent = AgentClient(node)
    try:
        return agent.recover(after, folder)
    finally:
        agent.await_healing()
