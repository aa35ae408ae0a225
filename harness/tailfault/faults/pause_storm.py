"""Head-of-line stalls that lose nothing, as PFC causes. A simulation: no pause frame is sent."""

from functools import partial
from typing import Self

from pydantic import Field, model_validator

from tailfault.agent.changes import Impair
from tailfault.faults.delay import MAX_DELAY_S
from tailfault.faults.fault import Fault, Timed, seconds
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import PositiveSeconds, SettingError

_FRAME_BITS = 8 * 1514


class PauseStorm(Fault):
    kind: str = "pause_storm"
    direction: Direction = "forward"
    pause: PositiveSeconds = Field(0.03, ge=0.001, le=MAX_DELAY_S)
    """How long nothing passes, each time."""
    every: PositiveSeconds = 0.1
    """The time from the start of one pause to the start of the next."""

    @model_validator(mode="after")
    def _resumes(self) -> Self:
        if self.every <= self.pause:
            raise SettingError(
                "runs from one pause's start to the next, so it must exceed the pause", "every"
            )
        return self

    def shortest_window_s(self) -> float:
        return self.pause

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        # What waited leaves at the link's rate; all at once it would overflow the next buffer.
        spacing_s = _FRAME_BITS / link.bits_per_s if link.bits_per_s else 0.0
        impair = partial(Impair, pause_s=self.pause, pause_period_s=self.every, spacing_s=spacing_s)
        return self.at_ports(link, impair, 0, window_s)

    def describe(self, link: Link, window_s: float) -> str:
        stalls = f"lossless stalls of {seconds(self.pause)} every {seconds(self.every)}"
        return f"{stalls}, {self.way()} (PFC simulated on TCP, not on RDMA)"
