"""Limits: `slos`, judged later; `abort_if` and a throttle's trigger, watched live; and `path` budgets."""

import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_serializer,
    model_validator,
)

from tailfault.mitigations.throttle import Breach
from tailfault.settings import ONE_OR_MORE, BitsPerSecond, PositiveSeconds, Settings, Share
from tailfault.store.model import Objective, ShareMetric, TimeMetric
from tailfault.workloads.workload import Workload

STREAM_METRICS = ("ttft", "tpot", "max_gap")


def _percentile(name: str) -> str:
    if not re.fullmatch(r"p\d\d?(\.\d{1,4})?", name.lower(), re.ASCII) or not float(name[1:]):
        raise ValueError(f'"{name}" is not a percentile; write one such as p95, p99 or p99.9')
    return name.lower()


def _at_p99_if_bare(limit: object) -> object:
    return limit if isinstance(limit, dict) else {"p99": limit}


Limits = Annotated[
    dict[Annotated[str, AfterValidator(_percentile)], PositiveSeconds], BeforeValidator(_at_p99_if_bare)
]


class Slo(Settings):
    workload: str
    latency: Limits | None = None
    ttft: Limits | None = None
    tpot: Limits | None = None
    max_gap: Limits | None = None
    jitter: Limits | None = None
    deadline_misses: Share | None = None
    failed: Share | None = None
    during: Annotated[tuple[str, ...], ONE_OR_MORE] = ()

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not self.objectives(()):
            raise ValueError("sets no limit; add one, such as latency: {p99: 50ms} or failed: 0.1%")
        return self

    def objectives(self, conditions: Sequence[str]) -> list[Objective]:
        """`conditions` are all that the run has; an SLO holds in each unless `during` says otherwise."""
        limits: list[tuple[TimeMetric | ShareMetric, float | None, float]] = [
            (metric, float(name[1:]), round(limit_s * 1e3, 9))
            for metric in typing.get_args(TimeMetric)
            for name, limit_s in (getattr(self, metric) or {}).items()
        ]
        shares = [metric for metric in typing.get_args(ShareMetric) if getattr(self, metric) is not None]
        limits += [(metric, None, getattr(self, metric)) for metric in shares]
        during = tuple(dict.fromkeys(self.during or conditions))
        return [
            Objective(
                workload=self.workload, metric=metric, percentile=percentile, limit=limit, during=during
            )
            for metric, percentile, limit in limits
        ]


class AbortLimit(Settings):
    """A point past which the run does more harm than it is worth. Unlike an SLO, it is watched live."""

    workload: str | None = None
    failed: Share | None = None
    latency: Limits | None = None
    over: PositiveSeconds = Field(5.0, ge=0.5, le=600)

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.failed is None and not self.latency:
            raise ValueError("sets no limit; add one, such as failed: 20% or latency: {p95: 2s}")
        return self


class Budgets(Settings):
    """Times are of a round trip."""

    latency: Limits | None = None
    jitter: Limits | None = None
    loss: Share | None = None
    mtu: int | None = Field(None, ge=68, le=65_535)
    allow_black_hole: bool = False


class PathLimits(Budgets):
    outage: PositiveSeconds | None = None
    protect: Budgets | None = None
    """What differs on the protect path."""
    load: BitsPerSecond | None = None
    """In place of the workloads' offered rate."""
    skip: Annotated[tuple[Literal["load", "protect"], ...], ONE_OR_MORE] = ()
    """Parts that are neither measured nor judged."""
    probe_for: PositiveSeconds = Field(2.0, ge=0.5, le=60)

    @field_serializer("protect", mode="wrap")
    def _only_given(self, protect: Budgets | None, write: SerializerFunctionWrapHandler) -> Any:
        """A key that is left out is the working path's, and a null lifts its budget."""
        if protect is None:
            return None
        written = write(protect)
        return {key: written.get(key) for key in Budgets.model_fields if key in protect.model_fields_set}

    def on_protect(self) -> Budgets:
        own = self.protect.model_fields_set if self.protect else set()
        return Budgets.model_construct(
            **{key: getattr(self.protect if key in own else self, key) for key in Budgets.model_fields}
        )


def watched_limits(when: Breach, workloads: Mapping[str, Workload], slos: Sequence[Slo]) -> list[Objective]:
    limits = _own(when, workloads) if when.limits_s() else _from_slos(slos, workloads)
    return [limit for limit in limits if when.workload in (None, limit.workload)]


def _own(when: Breach, workloads: Mapping[str, Workload]) -> Iterator[Objective]:
    for name, workload in workloads.items():
        for metric, limit_s in when.limits_s().items():
            if metric == "latency" or workload.streams:
                limit = {"metric": metric, "percentile": when.at_percentile(), "limit": limit_s * 1e3}
                yield Objective.model_validate({"workload": name, "during": (), **limit})


def _from_slos(slos: Sequence[Slo], workloads: Mapping[str, Workload]) -> Iterator[Objective]:
    for objective in (each for slo in slos if slo.workload in workloads for each in slo.objectives(())):
        deadline_s = workloads[objective.workload].deadline
        if objective.metric == "deadline_misses" and deadline_s:
            percentile = 100 * (1 - objective.limit)
            as_latency = {"metric": "latency", "percentile": percentile, "limit": deadline_s * 1e3}
            yield objective.model_copy(update=as_latency)
        elif objective.metric not in ("jitter", "deadline_misses"):
            yield objective
