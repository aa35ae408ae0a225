"""The lines that reports draw. They are beside the summary, and not in it."""

from tailfault.analysis.result import Result


class Series(Result):
    """One metric over time, in at most 1,500 bins. A percentile is None in an empty or censored bin."""

    workload: str
    metric: str
    bin_s: float
    at_s: tuple[float, ...]
    p50_ms: tuple[float | None, ...]
    worst_ms: tuple[float | None, ...]
    """The slowest request that did not fail: bins are too small for a p99."""
    count: tuple[int, ...]
    failed: tuple[int, ...]


class TailCurve(Result):
    """Percentile against time for one condition, as far as its samples reach and its failures allow."""

    workload: str
    metric: str
    condition: str
    percentiles: tuple[float, ...]
    ms: tuple[float, ...]
    censored_from: float | None
    """The percentile past which requests failed."""


class TelemetryLine(Result):
    """One series of one source in even bins: a gauge's highest reading, or a counter's rate."""

    source: str
    series: str
    bin_s: float
    values: tuple[float | None, ...]
    """From the run's start; None where there was no reading."""
