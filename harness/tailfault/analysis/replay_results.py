"""How close a run came to the incident that it replays."""

from typing import Literal

from tailfault.analysis.result import Percentile, Result


class PercentileMatch(Result):
    percentile: float
    recorded: Percentile
    reproduced: Percentile
    difference: float | None
    """0.1 is 10% slower than recorded. None unless both are known."""
    close: bool | None


class Stretch(Result):
    """One bin's medians. None is one that falls among failures."""

    start_s: float
    end_s: float
    recorded_ms: float | None
    reproduced_ms: float | None


class OverTime(Result):
    """Of the medians in even bins. Only bins with samples on both sides count."""

    bin_s: float
    bins: int
    share_close: float
    correlation: float | None
    """Of their logarithms; None where the recorded ones hardly move."""
    furthest: Stretch | None
    """Where they differ most, unless they are close everywhere."""
    close: bool


class Replay(Result):
    verdict: Literal["close", "not_close", "inconclusive"]
    reason: str
    workload: str
    source: Literal["requests", "rtt"]
    file: str
    tolerance: float
    start_s: float
    end_s: float
    recorded_count: int
    reproduced_count: int
    percentiles: tuple[PercentileMatch, ...]
    """p50 and p99; and where p99 falls among failures, the highest that does not."""
    recorded_failed_share: float | None
    reproduced_failed_share: float | None
    failed_share_close: bool | None
    """None for probes: one that is lost is not a request that failed."""
    over_time: OverTime | None
    notes: tuple[str, ...]
    probes: "Replay | None" = None
    """The comparison with the probes, where requests were recorded too."""
