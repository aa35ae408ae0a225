"""A link that goes down and comes back, once or several times."""

from pydantic import Field

from tailfault.agent.changes import Drop, LinkDown, Watch
from tailfault.faults.fault import Fault, Timed, seconds
from tailfault.nodes.topology import Link
from tailfault.settings import PositiveSeconds, SettingError

_USUAL_DOWN_S = 0.5


class LinkFlap(Fault):
    kind: str = "link_flap"
    count: int = Field(1, ge=1, le=1000)
    """How many outages there are in a window."""
    down: PositiveSeconds | None = None
    """The length of each outage. By default 500ms, or less to fit the window."""
    up: PositiveSeconds | None = None
    """The time between outages. By default, as long as `down`."""
    admin_down: bool | None = None
    """`true` sets the interface down, and `false` drops every packet. By default it is `true` only between
    two routers of a namespace lab."""
    cut_control: bool = False
    """Allows `admin_down` on an interface that carries tailfault's own connection to the node."""

    def shortest_window_s(self) -> float:
        down_s = self.down or 0.001
        return self.count * down_s + (self.count - 1) * (self.up or down_s)

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        if self.admin_down and (self.direction != "both" or self.scope):
            raise SettingError("an interface that is down passes nothing, so it takes no scope or direction")
        down_s, up_s = self._periods(window_s)
        starts = [flap * (down_s + up_s) for flap in range(self.count)]
        return [timed for start_s in starts for timed in self._outage(link, start_s, start_s + down_s)]

    def describe(self, link: Link, window_s: float) -> str:
        down_s, up_s = self._periods(window_s)
        what = "the interface goes down" if self._goes_down(link) else f"all is dropped, {self.way()},"
        again = f", {self.count} times with {seconds(up_s)} between" if self.count > 1 else ""
        return f"{what} for {seconds(down_s)}{again}"

    def _outage(self, link: Link, start_s: float, end_s: float) -> list[Timed]:
        if not self._goes_down(link):
            return self.at_ports(link, Drop, start_s, end_s)
        (node, port), (far_node, far_port) = link.ports("both")
        return [
            Timed(node, LinkDown(port, (), self.cut_control), start_s, end_s),
            Timed(far_node, Watch(far_port), start_s, end_s),
        ]

    def _goes_down(self, link: Link) -> bool:
        """On a user's host it only drops unless asked, because a rule dies with us and link state doesn't."""
        if self.admin_down is not None:
            return self.admin_down
        return self.has_whole(link) and link.between_routers and self.direction == "both"

    def _periods(self, window_s: float) -> tuple[float, float]:
        spare_s = window_s - (self.count - 1) * (self.up or 0)
        down_s = self.down or min(_USUAL_DOWN_S, spare_s / (2 * self.count + 1))
        return down_s, self.up or down_s
