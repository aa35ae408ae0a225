"""A failing optic: loss and jitter creep up through the window while the link stays up."""

from functools import partial
from typing import Self

from pydantic import Field, model_validator

from tailfault.agent.changes import Impair
from tailfault.faults.delay import MAX_DELAY_S
from tailfault.faults.fault import Fault, Timed, percent, seconds
from tailfault.nodes.topology import Link
from tailfault.settings import Seconds, Share

_SHORTEST_STEP_S = 0.02


class SilentDegradation(Fault):
    kind: str = "silent_degradation"
    loss: Share = 0.03
    """The share of packets that are lost by the end of the window."""
    jitter: Seconds = Field(0.005, le=MAX_DELAY_S)
    """The jitter by the end of the window. It brings as much mean delay."""
    steps: int = Field(10, ge=2, le=100)
    """The number of even steps in which both climb."""

    @model_validator(mode="after")
    def _degrades_something(self) -> Self:
        if not (self.loss or self.jitter):
            raise ValueError("with no loss and no jitter it does nothing; use kind: placebo for that")
        return self

    def shortest_window_s(self) -> float:
        return self.steps * _SHORTEST_STEP_S

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        changes = []
        for step in range(self.steps):
            reached = (step + 1) / self.steps
            # No packet can arrive early, so jitter brings as much delay with it.
            jitter_s = reached * self.jitter
            impair = partial(Impair, delay_s=jitter_s, jitter_s=jitter_s, loss=reached * self.loss)
            changes += self.at_ports(link, impair, window_s * step / self.steps, window_s * reached)
        return changes

    def describe(self, link: Link, window_s: float) -> str:
        return f"loss creeps up to {percent(self.loss)} and jitter to ± {seconds(self.jitter)}, {self.way()}"
