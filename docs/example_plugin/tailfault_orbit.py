"""An example of another package's fault, workload and lab: a ship that reaches land by satellite."""

from contextlib import AbstractContextManager
from functools import partial

from tailfault.agent.changes import Drop, Impair
from tailfault.faults.fault import Fault, Timed
from tailfault.labs.lab import Lab, LiveLab
from tailfault.labs.namespaces import NamespacesLab
from tailfault.nodes.topology import Link, Topology
from tailfault.settings import BitsPerSecond, PositiveSeconds
from tailfault.workloads.http import Http
from tailfault.workloads.workload import Grid, Rates, Traffic, Workload


class Handover(Fault):
    """A moment of silence, and then a satellite that is further away."""

    gap: PositiveSeconds = 0.05
    """How long nothing passes."""
    further: PositiveSeconds = 0.015
    """The delay that the new satellite adds."""

    def shortest_window_s(self) -> float:
        return 2 * self.gap

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        silence = self.at_ports(link, Drop, 0, self.gap)
        return silence + self.at_ports(link, partial(Impair, delay_s=self.further), self.gap, window_s)

    def describe(self, link: Link, window_s: float) -> str:
        return f"a handover of {self.gap * 1000:g} ms, {self.way()}"


class Buoys(Workload):
    """Each buoy calls in once a second."""

    buoys: int = 20

    def rates(self, load: float) -> Rates:
        return self._calls().rates(load)

    def traffic(self, name: str, load: float, grid: Grid, seed: int) -> Traffic:
        return self._calls().traffic(name, load, grid, seed)

    def _calls(self) -> Http:
        return Http.model_validate(
            {"url": self.url, "rate": f"{self.buoys}/s", "timeout": f"{self.timeout}s"}
        )


class Ship(Lab):
    kind: str
    uplink: BitsPerSecond = 20e6

    def topology(self) -> Topology:
        return self._drawn().topology()

    def open(self) -> AbstractContextManager[LiveLab]:
        return self._drawn().open()

    def _drawn(self) -> NamespacesLab:
        sky = {"from": "ship", "to": "land", "rate": f"{self.uplink}bit/s"}
        ends = {"generators": "ship", "services": "land"}
        return NamespacesLab.model_validate(
            {"name": "ship", "nodes": ["ship", "land"], "links": {"sky": sky}, **ends}
        )
