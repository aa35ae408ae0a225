"""fq_codel at the bottleneck: each flow waits in a queue of its own, and a queue that stands is cut back."""

from dataclasses import replace
from typing import Self

from pydantic import Field, model_validator

from tailfault.agent.changes import Discipline
from tailfault.faults.fault import seconds
from tailfault.mitigations.at_bottleneck import AtBottleneck
from tailfault.mitigations.mitigation import Situation
from tailfault.settings import PositiveSeconds, SettingError


class FairQueue(AtBottleneck):
    kind: str = "fair_queue"
    target: PositiveSeconds = Field(0.005, ge=0.0001)
    """The queueing delay that fq_codel aims to stay under."""
    interval: PositiveSeconds = Field(0.1, le=2)
    """How long a queue may stand above `target` before packets are dropped."""
    ecn: bool = False
    """Whether to mark packets in place of dropping them, in flows that use ECN."""

    @model_validator(mode="after")
    def _watches_for_longer_than_its_target(self) -> Self:
        if self.interval <= self.target:
            raise SettingError(
                f"must be less than the interval of {seconds(self.interval)}; a twentieth is usual", "target"
            )
        return self

    def discipline(self, bottleneck: Discipline, situation: Situation) -> Discipline:
        return replace(bottleneck, target_s=self.target, interval_s=self.interval, ecn=self.ecn)

    def describe(self, situation: Situation) -> str:
        ecn = " and ECN" if self.ecn else ""
        return f"fq_codel with a target of {seconds(self.target)}{ecn} {self.where(situation)}"
