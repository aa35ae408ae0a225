"""Replication traffic that shares the link. It runs only between two of the lab's nodes."""

import difflib
import math
from typing import Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from tailfault.agent.changes import Flood, Port, Selector, Watch
from tailfault.errors import suggest
from tailfault.faults.fault import Fault, NoScope, Timed, bit_rate, buffer_bytes, require_room, seconds
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import BitsPerSecond, PositiveSeconds, SettingError

_ALGORITHMS = ("cubic", "bbr", "reno", "dctcp", "htcp", "bic", "vegas", "veno", "westwood")


class Stream(NamedTuple):
    """One direction of a flood, and where it meets its link."""

    source: str
    sink: str
    node: str
    port: Port
    scope: tuple[Selector, ...]


class BulkFlood(Fault):
    kind: str = "bulk_flood"
    direction: Direction = "forward"
    """Which way the flood runs: `forward`, `reverse` (sent from `to`) or `both`."""
    scope: NoScope = ()
    """Not allowed: a flood adds packets of its own."""
    source: str | None = Field(None, alias="from")
    """The node that sends the flood. By default, the lab chooses one for this link."""
    to: str | None = None
    """The node that receives the flood: one of the lab's, never an address. By default, the lab chooses one
    for this link."""
    protocol: Literal["tcp", "udp"] = "tcp"
    """`tcp` or `udp`."""
    flows: int = Field(4, ge=1, le=256)
    """How many flows run at once."""
    congestion_control: str = Field("cubic", pattern=r"^\w{1,15}$")
    """The TCP flows' congestion control. It matters: `cubic` fills a buffer, and `bbr` barely does."""
    rate: BitsPerSecond | None = None
    """The rate of all the flows together. By default unlimited for TCP, and the link's rate for UDP."""
    bottleneck: BitsPerSecond | None = None
    """Limits the link to this rate, with a 12 ms buffer, while the flood lasts. A virtual link has no limit
    of its own to fill."""
    burst: PositiveSeconds | None = Field(None, ge=0.02)
    """Sends in bursts of this length. By default the flood is steady."""
    pause: PositiveSeconds | None = None
    """The time between bursts. By default, as long as `burst`."""

    @field_validator("congestion_control")
    @classmethod
    def _is_no_slip(cls, name: str) -> str:
        """Only the node's kernel knows which it has, but a near miss of a usual one is a typing mistake."""
        if (
            name not in _ALGORITHMS
            and not name[-1].isdigit()
            and difflib.get_close_matches(name.lower(), _ALGORITHMS, cutoff=0.8)
        ):
            raise ValueError(f'"{name}" is no congestion control; {suggest(name, _ALGORITHMS)}')
        return name

    @model_validator(mode="after")
    def _pauses_between_bursts(self) -> Self:
        if self.pause and not self.burst:
            raise SettingError("is the time between bursts, so give their length too: burst: 200ms", "pause")
        return self

    def named_nodes(self) -> list[tuple[str, str]]:
        return [(key, node) for key, node in (("from", self.source), ("to", self.to)) if node]

    def streams(self, link: Link) -> list[Stream]:
        near, far = self._ends(link)
        pairs = {"forward": [(near, far)], "reverse": [(far, near)], "both": [(near, far), (far, near)]}
        ways = zip(pairs[self.direction], self.places(link), strict=True)
        return [Stream(source, sink, *place) for (source, sink), place in ways]

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        changes = []
        standby = {node: port.interface for node, port in link.protect.ports("both")} if link.protect else {}
        for source, sink, node, port, scope in self.streams(link):
            flood = Flood(sink, self.protocol, self.flows, self.congestion_control, self._bits_per_s(link))
            changes += [Timed(source, flood, start_s, end_s) for start_s, end_s in self._bursts(window_s)]
            changes.append(Timed(node, Watch(port, scope, sink, standby.get(node)), 0, window_s))
        if self.bottleneck:
            limit_bytes = buffer_bytes(self.bottleneck)
            changes += self.at_ports(link, self.queue(link, self.bottleneck, limit_bytes), 0, window_s)
        return changes

    def describe(self, link: Link, window_s: float) -> str:
        what = f"TCP ({self.congestion_control})" if self.protocol == "tcp" else "UDP"
        bits_per_s = self._bits_per_s(link)
        rate = f" at {bit_rate(bits_per_s)}" if bits_per_s else ""
        rate += f" through {bit_rate(self.bottleneck)}" if self.bottleneck else ""
        bursts = f", in bursts of {seconds(self.burst)}" if self.burst else ""
        return (
            f"{self.flows} {what} flows{rate} between {' and '.join(self._ends(link))}, {self.way()}{bursts}"
        )

    def _ends(self, link: Link) -> tuple[str, str]:
        usual_source, usual_sink = link.flood_ends or (link.near.node, None)
        source, sink = self.source or usual_source, self.to or usual_sink
        if sink is None:
            raise SettingError(
                "a flood ends only at a node of the lab; name the one beyond the link, as to: NODE"
            )
        if source == sink:
            raise SettingError(f"the flood would start and end on {sink}; name two nodes, as from: and to:")
        return source, sink

    def _bits_per_s(self, link: Link) -> float | None:
        if self.protocol == "tcp" or self.rate:
            return self.rate
        if link.bits_per_s is None:
            raise SettingError("UDP does not slow down by itself; give it a rate, such as rate: 80Mbit/s")
        return link.bits_per_s

    def _bursts(self, window_s: float) -> list[tuple[float, float]]:
        burst_s = self.burst or window_s
        period_s = burst_s + (self.pause or burst_s)
        # A last burst that would be cut to less than half is left out.
        count = max(1, math.floor((window_s - burst_s / 2) / period_s) + 1)
        require_room(count)
        return [(number * period_s, min(number * period_s + burst_s, window_s)) for number in range(count)]
