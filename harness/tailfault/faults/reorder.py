"""Some packets take a slower way, and the others overtake them."""

from functools import partial

from pydantic import Field

from tailfault.agent.changes import Impair
from tailfault.faults.delay import MAX_DELAY_S
from tailfault.faults.fault import Fault, Timed, percent, seconds
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import PositiveSeconds, PositiveShare


class Reorder(Fault):
    kind: str = "reorder"
    direction: Direction = "forward"
    share: PositiveShare = 0.1
    """The share of packets that fall behind."""
    delay: PositiveSeconds = Field(0.01, le=MAX_DELAY_S)
    """How far they fall behind."""

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        return self.at_ports(link, partial(Impair, delay_s=self.delay, reorder=self.share), 0, window_s)

    def describe(self, link: Link, window_s: float) -> str:
        return f"{percent(self.share)} of packets fall {seconds(self.delay)} behind, {self.way()}"
