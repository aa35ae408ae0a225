"""The base of everything that the analysis concludes."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Endpoint = Literal["latency", "ttft", "tpot", "max_gap", "failed"]
Verdict = Literal["pass", "fail", "inconclusive"]
FaultVerdict = Literal["blamed", "cleared", "inconclusive", "invalid", "coincided", "not_coincided"]


class Result(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Percentile(Result):
    """`ms` is None when there are too few samples to say, or when it falls among failures (`censored`)."""

    ms: float | None
    censored: bool = False
    rough: bool = False


class Distribution(Result):
    count: int
    percentiles: dict[str, Percentile]
    """p50, p90, p95, p99, p99.9, and any other that an SLO names."""
    max_ms: float | None
    """The slowest that did not fail."""
