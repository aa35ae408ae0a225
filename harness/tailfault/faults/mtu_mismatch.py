"""A hop that carries smaller packets than the endpoints believe: a black hole, unless it says so by ICMP."""

from functools import partial

from pydantic import Field

from tailfault.agent.changes import ForgetPathMtu, Mtu, SizeLimit
from tailfault.faults.fault import Fault, Timed
from tailfault.nodes.topology import Link
from tailfault.settings import SettingError


class MtuMismatch(Fault):
    kind: str = "mtu_mismatch"
    mtu: int = Field(1280, ge=576, le=65_535)
    """The largest packet that gets through, in bytes. It must be more than 4 below the interface's own
    MTU."""
    icmp: bool = False
    """`false` is a black hole. `true` answers with "fragmentation needed", so that path MTU discovery
    works."""

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        if link.mtu and self.mtu >= link.mtu - 4:
            raise SettingError(
                f"would do nothing on a link of MTU {link.mtu}; use {link.mtu - 5} or less", "mtu"
            )
        # A real MTU acts both ways, bites only on a router, and can reset a physical link.
        is_real = self.has_whole(link) and link.between_routers and self.direction == "both"
        limit = partial(Mtu if is_real else SizeLimit, mtu=self.mtu, icmp=self.icmp)
        forgetting = [Timed(node, ForgetPathMtu(), 0, window_s) for node in link.senders if self.icmp]
        return self.at_ports(link, limit, 0, window_s) + forgetting

    def describe(self, link: Link, window_s: float) -> str:
        how = "with ICMP, so senders can adapt" if self.icmp else "a black hole with no ICMP"
        return f"MTU {self.mtu} {self.way()}, {how}"
