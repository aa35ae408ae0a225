"""Every packet is silently dropped for the whole window."""

from tailfault.agent.changes import Drop
from tailfault.faults.fault import Fault, Timed
from tailfault.nodes.topology import Link


class Partition(Fault):
    kind: str = "partition"

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        return self.at_ports(link, Drop, 0, window_s)

    def describe(self, link: Link, window_s: float) -> str:
        return f"every packet is dropped, {self.way()}"
