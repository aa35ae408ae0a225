"""Another tenant that competes for a node's CPUs."""

from pydantic import Field

from tailfault.agent.changes import Spin
from tailfault.faults.fault import NodeFault, percent
from tailfault.nodes.topology import Link
from tailfault.settings import PositiveShare


class NoisyNeighbour(NodeFault):
    kind: str = "noisy_neighbour"
    workers: int | None = Field(None, ge=1, le=256)
    """How many processes burn CPU. By default, one for each core."""
    busy: PositiveShare = 1.0
    """The share of the time for which each process is busy."""

    def change(self) -> Spin:
        return Spin(self.workers, self.busy)

    def describe(self, link: Link, window_s: float) -> str:
        workers = f"{self.workers} CPU hogs" if self.workers else "a CPU hog for each core"
        return f"{workers} on {self.where(link)}, busy {percent(self.busy)} of the time"
