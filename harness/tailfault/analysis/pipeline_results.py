"""The part of the summary that says which stage of a pipeline a fault hit."""

from typing import Literal

from tailfault.analysis.result import Endpoint, Result

StageVerdict = Literal["hit", "knock_on", "not_shown", "untested"]


class AddedTime(Result):
    """The median window's percentile. A time is None where it is censored or has no sample."""

    percentile: float
    control_ms: float | None
    fault_ms: float | None
    added_ms: float | None
    """The median difference within a block."""
    control_censored: bool
    fault_censored: bool


class StageEffect(Result):
    stage: str
    verdict: StageVerdict
    p_value: float | None
    packets: int | None
    times: tuple[AddedTime, ...]
    control_failed_share: float | None
    fault_failed_share: float | None
    control_retries: float | None
    fault_retries: float | None
    """For each request that started the stage."""


class Amplification(Result):
    """Milliseconds added end to end for each millisecond injected."""

    percentile: float
    factor: float
    interval: tuple[float, float | None]


class PipelineEffect(Result):
    """One pipeline under one fault."""

    workload: str
    fault: str
    hit: tuple[str, ...]
    reason: str
    stages: tuple[StageEffect, ...]
    endpoint: Endpoint
    end_to_end: tuple[AddedTime, ...]
    worst_request: bool
    injected_ms: float | None
    amplification: tuple[Amplification, ...]
    """Only at the percentiles at which it was shown."""
