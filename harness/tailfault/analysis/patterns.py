"""The part of the summary that looks past single contrasts: faults together, and the tail over time."""

from typing import Literal

from tailfault.analysis.result import Endpoint, Result


class PairEffect(Result):
    """Two faults alone and together, on one workload. Times are median window percentiles."""

    workload: str
    pair: str
    """The condition in which both are on."""
    faults: tuple[str, str]
    endpoint: Endpoint
    percentile: float
    blocks: int
    control_ms: float | None
    alone_ms: tuple[float | None, float | None]
    together_ms: float | None
    verdict: Literal["compound", "overlap", "not_shown", "untested"]
    """Together they do more than the sum of their parts, or less, or neither was shown."""
    reason: str
    worst_request: bool = False
    interaction_ms: float | None = None
    interaction_interval: tuple[float, float] | None = None
    shares: tuple[float, float] | None = None
    """Each fault's Shapley share of the joint effect, only where that is clear and uncensored."""
    first_share_interval: tuple[float, float] | None = None


class Stability(Result):
    """The percentile of each stretch of fault-free time, and whether it holds still."""

    workload: str
    endpoint: Endpoint
    percentile: float
    verdict: Literal["steady", "rising", "falling", "erratic", "unknown"]
    reason: str
    at_s: tuple[float, ...]
    ms: tuple[float | None, ...]
    """None where the percentile falls among failures."""
    spread: float | None
    """The 90th percentile of `ms` over the 10th."""
    drift: float | None
    """From the run's start to its end; 0.5 is +50%."""
