"""What a fault is: settings, and a pure function from a link and a window's length to timed changes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tailfault import units
from tailfault.agent.changes import Change, Port, Queue, Selector
from tailfault.faults.scope import Scope, selectors
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import SettingError, Settings

Maker = Callable[[Port, tuple[Selector, ...]], Change]

MAX_STEPS = 200_000
"""The most changes in one run."""

LEAST_BUFFER_BYTES = 30_000
USUAL_BITS_PER_S = 100e6
"""A bottleneck's rate where neither the fault nor the link gives one."""

_USUAL_BUFFER_S = 0.012
_ROUNDING_S = 1e-9


class Timed(NamedTuple):
    """A change on a node, in seconds from its window's start. No change outlasts its window."""

    node: str
    change: Change
    start_s: float
    end_s: float


class Fault(Settings):
    kind: str
    link: str
    direction: Direction = "both"
    scope: Scope = ()

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        """Raises SettingError if it cannot be played on this link, or in a window this short."""
        raise NotImplementedError

    def describe(self, link: Link, window_s: float) -> str:
        raise NotImplementedError

    def shortest_window_s(self) -> float:
        """What a schedule must allow it, for the settings that the user gave."""
        return 0.0

    def injected_ms(self) -> float | None:
        """What it adds to one round trip, if it is a steady delay and nothing else."""
        return None

    def named_nodes(self) -> list[tuple[str, str]]:
        """Each key that names a node, and the node, so that a misspelt one is caught."""
        return [("scope", match.peer) for match in self.scope if match.peer]

    def require_fit(self, window_s: float) -> None:
        if self.shortest_window_s() > window_s + _ROUNDING_S:
            raise SettingError(
                f"needs a window of {seconds(self.shortest_window_s())}, and the schedule's is"
                f" {seconds(window_s)}; lengthen the window or shorten the fault"
            )

    def at_ports(self, link: Link, make: Maker, start_s: float, end_s: float) -> list[Timed]:
        """One change for each of the fault's directions."""
        return [Timed(node, make(port, scope), start_s, end_s) for node, port, scope in self.places(link)]

    def places(self, link: Link) -> list[tuple[str, Port, tuple[Selector, ...]]]:
        """The node, the port and the packets there, for each of the fault's directions."""
        ends = (
            {link.near.node: link.far.node, link.far.node: link.near.node} if link.shared and link.far else {}
        )
        if ends and any(match.address or match.peer not in (None, *ends) for match in self.scope):
            message = (
                f"this link is only what passes between {' and '.join(ends)}; narrow it by port or protocol"
            )
            raise SettingError(message, "scope")
        return [
            (node, port, selectors(self.scope, ends.get(node))) for node, port in link.ports(self.direction)
        ]

    def has_whole(self, link: Link) -> bool:
        """Whether the link is a lab's own and all of its packets are meant, so it can be changed outright."""
        return link.disposable and not self.scope

    def queue(self, link: Link, bits_per_s: float, limit_bytes: float, **filler: Any) -> Maker:
        """A bottleneck: the link's own where that can be retuned, and else a new one before it."""
        in_place = self.has_whole(link) and link.bits_per_s is not None
        return partial(
            Queue, bits_per_s=bits_per_s, limit_bytes=int(limit_bytes), in_place=in_place, **filler
        )

    def way(self) -> str:
        only = f", only {' or '.join(map(str, selectors(self.scope, None)))}" if self.scope else ""
        return ("each way" if self.direction == "both" else self.direction) + only


def require_room(steps: int) -> None:
    if steps > MAX_STEPS:
        raise SettingError(f"takes the run past the limit of {MAX_STEPS:,} changes")


def buffer_bytes(bits_per_s: float, buffer_s: float = _USUAL_BUFFER_S) -> int:
    """For a bottleneck whose buffer the user does not set."""
    return max(int(bits_per_s / 8 * buffer_s), LEAST_BUFFER_BYTES)


def seconds(value: float) -> str:
    return units.DURATION.format(value, digits=3)


def percent(share: float) -> str:
    return units.SHARE.format(share, digits=3)


def bit_rate(value: float) -> str:
    return units.BIT_RATE.format(value, digits=3)
