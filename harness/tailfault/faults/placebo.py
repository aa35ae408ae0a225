"""Switched and checked like a fault, but changes no packet. If it is blamed, distrust the run."""

from tailfault.agent.changes import Watch
from tailfault.faults.fault import Fault, Timed
from tailfault.nodes.topology import Link


class Placebo(Fault):
    kind: str = "placebo"

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        return self.at_ports(link, Watch, 0, window_s)

    def builds_up_s(self) -> float:
        return 0.0

    def describe(self, link: Link, window_s: float) -> str:
        return "no change; packets are only counted"
