"""The one thing that every kind of node can do."""

import sys
from dataclasses import dataclass
from typing import Protocol

from tailfault.nodes.child import Child


class Node(Protocol):
    @property
    def name(self) -> str: ...

    def start(self, role: str, module: str) -> Child:
        """Runs `python -m module` in this node's network. `role` names it in messages: "the agent"."""
        ...


@dataclass(frozen=True)
class LocalNode:
    """A node on this machine: our own network, or another one behind a command prefix."""

    name: str = "this machine"
    prefix: tuple[str, ...] = ()

    def command(self, module: str) -> list[str]:
        # -P keeps files in the user's working folder from shadowing our imports.
        return [*self.prefix, sys.executable, "-P", "-m", module]

    def start(self, role: str, module: str) -> Child:
        return Child.spawn(f"{role} on {self.name}", self.command(module))
