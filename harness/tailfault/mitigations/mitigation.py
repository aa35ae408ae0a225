"""What a mitigation is: settings, and a pure function from a window's faults to what it changes there."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

from tailfault.faults.fault import Fault, Timed
from tailfault.nodes.topology import Topology
from tailfault.settings import ONE_OR_MORE, Settings


class Situation(NamedTuple):
    """One window in which a mitigation is tried."""

    topology: Topology
    faults: Mapping[str, Fault]
    """Those that are on; none when it is tried against the control."""
    calls: tuple[str, ...]
    """The workloads, by the names that a scope gives them."""
    window_s: float


class Mitigation(Settings):
    kind: str
    against: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """Faults, pairs or `control`. By default, every fault that is no placebo and that it `suits`."""

    def suits(self, fault: Fault) -> bool:
        return True

    def changes(self, situation: Situation) -> list[Timed]:
        """Made beside the faults' own. Raises SettingError if it cannot be tried here."""
        return []

    def describe(self, situation: Situation) -> str:
        raise NotImplementedError

    def named_nodes(self) -> list[tuple[str, str]]:
        """Each key that names a node, and the node, so that a misspelt one is caught."""
        return []
