"""Bit errors. A checksum catches them, so the receiver counts an error and the application sees a loss."""

from functools import partial

from tailfault.agent.changes import Impair
from tailfault.faults.fault import Fault, Timed, percent
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import PositiveShare


class Corrupt(Fault):
    kind: str = "corrupt"
    direction: Direction = "forward"
    share: PositiveShare = 0.01
    """The share of packets in which one bit is flipped."""

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        return self.at_ports(link, partial(Impair, corrupt=self.share), 0, window_s)

    def describe(self, link: Link, window_s: float) -> str:
        return f"{percent(self.share)} of packets have a bit flipped, {self.way()}"
