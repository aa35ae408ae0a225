"""A longer path: added delay, with jitter and random loss if wanted."""

from functools import partial
from typing import Self

from pydantic import Field, model_validator

from tailfault.agent.changes import Impair
from tailfault.faults.fault import USUAL_WINDOW_S, Fault, Timed, percent, seconds
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import Seconds, SettingError, Share

MAX_DELAY_S = 60


class Delay(Fault):
    kind: str = "delay"
    direction: Direction = "forward"
    delay: Seconds = Field(0.02, le=MAX_DELAY_S)
    """The time added to each packet, at most 60s."""
    jitter: Seconds = 0.0
    """Each packet's delay varies evenly by up to this much either way. Packets keep their order, so at high
    packet rates the delay tends to the upper end."""
    loss: Share = 0.0
    """The share of packets that are dropped at random."""

    @model_validator(mode="after")
    def _does_something_possible(self) -> Self:
        require_jitter_within(self.delay, self.jitter)
        if not (self.delay or self.loss):
            raise SettingError(
                "with no delay and no loss it does nothing; use kind: placebo for that", "delay"
            )
        return self

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        impair = partial(Impair, delay_s=self.delay, jitter_s=self.jitter, loss=self.loss)
        return self.at_ports(link, impair, 0, window_s)

    def builds_up_s(self) -> float:
        """A steady delay has done all that it will within a few round trips."""
        return max(8 * self.delay, USUAL_WINDOW_S if self.loss else 0)

    def injected_ms(self) -> float | None:
        return None if self.loss else self.delay * 1e3 * (2 if self.direction == "both" else 1)

    def describe(self, link: Link, window_s: float) -> str:
        jitter = f" ± {seconds(self.jitter)}" if self.jitter else ""
        loss = f" and {percent(self.loss)} loss" if self.loss else ""
        return f"{seconds(self.delay)}{jitter} of delay{loss}, {self.way()}"


def require_jitter_within(delay_s: float, jitter_s: float) -> None:
    if jitter_s > delay_s:
        message = (
            f"is more than the delay of {seconds(delay_s)}, and no packet can arrive early; raise the delay"
        )
        raise SettingError(message, "jitter")
