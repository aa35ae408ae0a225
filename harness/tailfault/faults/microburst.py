"""Incast: for a few milliseconds, more arrives than the link can carry, and a shallow buffer overflows."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from tailfault import units
from tailfault.faults.fault import USUAL_BITS_PER_S, Fault, Timed, bit_rate, seconds
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import BitsPerSecond, Bytes, PositiveSeconds, SettingError


def _to_one(ratio: object) -> object:
    return ratio.removesuffix(":1").removesuffix("x") if isinstance(ratio, str) else ratio


class Microburst(Fault):
    kind: str = "microburst"
    direction: Direction = "forward"
    oversubscription: Annotated[float, BeforeValidator(_to_one)] = Field(4.0, gt=1, le=64)
    """The rate of a burst over the rate of the bottleneck, such as `4:1`."""
    burst: PositiveSeconds = Field(0.01, ge=0.002)
    """The length of each burst."""
    every: PositiveSeconds = 0.1
    """The time from the start of one burst to the start of the next."""
    buffer: Bytes = Field(64_000.0, ge=10_000, le=100e6)
    """The size of the bottleneck's buffer."""
    rate: BitsPerSecond | None = None
    """The bottleneck's rate. By default the link's, or 100Mbit/s if that is not known."""

    @model_validator(mode="after")
    def _rests_between_bursts(self) -> Self:
        if self.every <= self.burst:
            raise SettingError(
                "runs from one burst's start to the next, so it must exceed the burst", "every"
            )
        return self

    def shortest_window_s(self) -> float:
        return 2 * self.burst

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        bursts = {"burst_ratio": self.oversubscription, "burst_s": self.burst, "burst_period_s": self.every}
        queue = self.queue(link, self._bits_per_s(link), self.buffer, drain_s=self.burst, **bursts)
        return self.at_ports(link, queue, 0, window_s)

    def describe(self, link: Link, window_s: float) -> str:
        return (
            f"{self.oversubscription:g}:1 into {bit_rate(self._bits_per_s(link))} and a buffer of"
            f" {units.SIZE.format(self.buffer, 3)},"
            f" for {seconds(self.burst)} every {seconds(self.every)}, {self.way()}"
        )

    def _bits_per_s(self, link: Link) -> float:
        return self.rate or link.bits_per_s or USUAL_BITS_PER_S
