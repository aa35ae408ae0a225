"""Some packets arrive twice."""

from functools import partial

from tailfault.agent.changes import Impair
from tailfault.faults.fault import Fault, Timed, percent
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import PositiveShare


class Duplicate(Fault):
    kind: str = "duplicate"
    direction: Direction = "forward"
    share: PositiveShare = 0.01
    """The share of packets that arrive twice."""

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        return self.at_ports(link, partial(Impair, duplicate=self.share), 0, window_s)

    def describe(self, link: Link, window_s: float) -> str:
        return f"{percent(self.share)} of packets arrive twice, {self.way()}"
