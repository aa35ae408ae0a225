"""What a fault is: settings, and a pure function from a link and a window's length to timed changes."""

from collections.abc import Callable
from typing import NamedTuple

from tailfault import units
from tailfault.agent.changes import Change, Port, Selector
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import SettingError, Settings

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

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        """Raises SettingError if it cannot be played on this link, or in a window this short."""
        raise NotImplementedError

    def describe(self, link: Link, window_s: float) -> str:
        raise NotImplementedError

    def shortest_window_s(self) -> float:
        """What a schedule must allow it, for the settings that the user gave."""
        return 0.0

    def named_nodes(self) -> dict[str, str]:
        """The nodes that its settings name, by key, so that a misspelt one is caught."""
        return {}

    def require_fit(self, window_s: float) -> None:
        if self.shortest_window_s() > window_s + _ROUNDING_S:
            raise SettingError(
                f"needs a window of {seconds(self.shortest_window_s())}, and the schedule's is"
                f" {seconds(window_s)}; lengthen the window or shorten the fault"
            )

    def at_ports(
        self, link: Link, make: Callable[[Port, tuple[Selector, ...]], Change], start_s: float, end_s: float
    ) -> list[Timed]:
        """One change for each of the fault's directions."""
        return [Timed(node, make(port, ()), start_s, end_s) for node, port in link.ports(self.direction)]

    def way(self) -> str:
        return "each way" if self.direction == "both" else self.direction


def seconds(value: float) -> str:
    return units.DURATION.format(value, digits=3)


def bit_rate(value: float) -> str:
    return units.BIT_RATE.format(value, digits=3)
