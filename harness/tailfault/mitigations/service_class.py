"""A class of its own for inference at the bottleneck, so that bulk traffic waits in another."""

from dataclasses import replace
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from tailfault.agent.changes import Discipline, Selector
from tailfault.faults.fault import percent
from tailfault.mitigations.at_bottleneck import AtBottleneck, Buffer, Depth
from tailfault.mitigations.mitigation import Situation
from tailfault.settings import ONE_OR_MORE, SettingError, Share

_CODE_POINTS = {
    "ef": 46,
    **{f"cs{level}": 8 * level for level in range(1, 8)},
    **{f"af{level}{drop}": 8 * level + 2 * drop for level in range(1, 5) for drop in range(1, 4)},
}


def _code_point(written: object) -> object:
    if not isinstance(written, str) or written.isdigit():
        return written
    if written.lower() not in _CODE_POINTS:
        raise ValueError(f'"{written}" is no DSCP; write 1 to 63, or a name such as EF, AF41 or CS5')
    return _CODE_POINTS[written.lower()]


def _listed(written: object) -> object:
    return [written] if isinstance(written, int | str) else written


class ServiceClass(AtBottleneck):
    kind: str = "service_class"
    workloads: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """The workloads whose packets belong to the class, both ways. By default all, unless `ports` is given."""
    ports: Annotated[tuple[Annotated[int, Field(ge=1, le=65_535)], ...], BeforeValidator(_listed)] = Field(
        (), max_length=32
    )
    """TCP and UDP ports whose packets belong to the class, whoever sends them."""
    dscp: Annotated[int, BeforeValidator(_code_point), Field(ge=1, le=63)] | None = None
    """Classes packets by this mark: 1 to 63, or a name such as `EF` or `AF41`. Any packet that has it
    belongs."""
    mark: bool = True
    """Whether tailfault writes `dscp` on the workloads' packets just before the queue. Use `false` to test
    your network's own marking."""
    share: Share = 0.8
    """The share of the rate that is guaranteed to the class. The rest is guaranteed to other traffic."""
    buffer: Buffer = Depth(time_s=0.02)
    """The class's own buffer, as a size or as time at the bottleneck's whole rate; by default, 20ms. It must
    hold a burst of your requests."""

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if not 0.01 <= self.share <= 0.99:
            raise SettingError("must be 1% to 99%, so that neither class starves", "share")
        if not self.mark and self.dscp is None:
            raise SettingError("is about a DSCP, so give one, such as dscp: AF41", "mark")
        return self

    def discipline(self, bottleneck: Discipline, situation: Situation) -> Discipline:
        return replace(
            bottleneck,
            scope=self._members(situation),
            share=self.share,
            buffer_s=self.buffer.time_s,
            buffer_bytes=self.buffer.size_bytes,
            dscp=self.dscp,
            mark=self.mark and self.dscp is not None,
        )

    def describe(self, situation: Situation) -> str:
        members = ", ".join(map(str, self._members(situation)))
        by = "" if self.dscp is None else f" by DSCP {self.dscp}"
        return (
            f"a class for {members}{by}, with {percent(self.share)} guaranteed and a buffer of {self.buffer},"
            f" {self.where(situation)}"
        )

    def _members(self, situation: Situation) -> tuple[Selector, ...]:
        for name in self.workloads:
            situation.require_workload(name, "workloads")
        names = self.workloads or (() if self.ports else situation.calls)
        return (*(Selector(workload=name) for name in names), *(Selector(port=port) for port in self.ports))
