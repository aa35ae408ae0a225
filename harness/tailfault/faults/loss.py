"""Lost packets: one by one at random, or in runs, as a Gilbert model gives them."""

from functools import partial
from typing import Self

from pydantic import Field, model_validator

from tailfault.agent.changes import Impair
from tailfault.faults.fault import Fault, Timed, percent
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import PositiveShare, SettingError


class Loss(Fault):
    kind: str = "loss"
    direction: Direction = "forward"
    loss: PositiveShare = 0.01
    """The share of packets that are dropped."""
    burst: float | None = Field(None, ge=1, le=10_000)
    """Drops packets in runs of this many on average. By default, each is dropped independently."""

    @model_validator(mode="after")
    def _has_room_between_bursts(self) -> Self:
        if self.burst and self.loss > self.burst / (self.burst + 1):
            raise SettingError(
                f"runs this short cannot add up to {percent(self.loss)}; lengthen them", "burst"
            )
        return self

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        return self.at_ports(link, partial(Impair, loss=self.loss, loss_burst=self.burst or 0.0), 0, window_s)

    def describe(self, link: Link, window_s: float) -> str:
        how = f"in runs of about {self.burst:g} packets" if self.burst else "at random"
        return f"{percent(self.loss)} loss {how}, {self.way()}"
