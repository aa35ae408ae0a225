"""One thing that went wrong on the path, as far as the evidence shows it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from tailfault import units
from tailfault.analysis.stats.arrays import Floats, Span
from tailfault.wording import duration, percent

Kind = Literal[
    "outage",
    "delay",
    "queue",
    "ramp",
    "loss",
    "rising-loss",
    "black-hole",
    "mtu",
    "rate",
    "recorded",
    "baseline",
]


@dataclass(frozen=True, eq=False)
class ReplayRows:
    """What a `replay` fault plays: each value holds from its time until the next."""

    at_s: Floats
    columns: Mapping[str, Floats]


@dataclass(frozen=True, eq=False)
class PathEpisode:
    kind: Kind
    start_s: float
    end_s: float
    size: float = 0.0
    """Added milliseconds, a share lost, an MTU in bytes, or bits a second."""
    usual: float = 0.0
    """What the series read while nothing was wrong. For a queue, the rate that filled it, or 0."""
    start_blur_s: float = 0.0
    end_blur_s: float = 0.0
    """How far each edge may be from the truth, either way."""
    files: tuple[str, ...] = ()
    """Those that saw it; the first gave its size."""
    series: tuple[int, int] = (0, 0)
    """Which file and which of its series it was first seen in."""
    indirect: bool = False
    """Read from how TCP or a service behaved, and not measured by a probe."""
    rows: ReplayRows | None = field(default=None, repr=False)
    is_throughout: bool = False
    """It is the series' usual state, and has no edges."""
    remark: str = ""

    @property
    def span(self) -> Span:
        return Span(self.start_s, self.end_s)

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def family(self) -> str:
        """Episodes of one family that overlap are one episode, seen twice."""
        if self.rows is not None:
            return next(iter(self.rows.columns))
        return _FAMILIES.get(self.kind, self.kind)

    def later(self, seconds: float) -> "PathEpisode":
        rows = self.rows and replace(self.rows, at_s=self.rows.at_s + seconds)
        return replace(self, start_s=self.start_s + seconds, end_s=self.end_s + seconds, rows=rows)

    def overlap_s(self, span: Span) -> float:
        """Negative for the gap between them."""
        return min(self.end_s, span.end_s) - max(self.start_s, span.start_s)

    def __str__(self) -> str:
        match self.kind:
            case "outage":
                return "an outage"
            case "delay":
                return f"the round trip is {duration(self.size)} longer"
            case "queue":
                return f"a standing queue of {duration(self.size)}"
            case "ramp":
                return f"the round trip drifts in a straight line, to at most {duration(self.size)} longer"
            case "loss":
                return f"{percent(self.size)} loss"
            case "rising-loss":
                return f"loss creeps up to {percent(self.size)}"
            case "black-hole":
                return "large packets vanish and small ones pass"
            case "mtu":
                return f"ICMP reports an MTU of {self.size:.0f}"
            case "rate":
                low, usual = (units.BIT_RATE.format(each, 3) for each in (self.size, self.usual))
                return f"the rate dips from {usual} to {low}"
            case "baseline":
                return f"the path's usual round trip of {duration(self.size)}"
            case "recorded":
                return f"the {_RECORDED[self.family]} as recorded"


_FAMILIES = {
    "delay": "delay_ms",
    "queue": "delay_ms",
    "rising-loss": "loss",
    "black-hole": "mtu",
    "rate": "rate_mbit",
}
_RECORDED = {"delay_ms": "round trip", "loss": "loss", "rate_mbit": "rate"}
