"""Limits on what requests suffer: `slos`, which are judged afterwards, and `abort_if`."""

import re
import typing
from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tailfault.settings import ONE_OR_MORE, PositiveSeconds, Settings, Share
from tailfault.store.model import Objective, ShareMetric, TimeMetric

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
