"""The part of the summary that only the gate needs."""

from tailfault.analysis.result import Endpoint, Result


class WindowMedian(Result):
    """One workload with a mitigation or on a later build. A comparison holds only its leading endpoint."""

    workload: str
    condition: str
    endpoint: Endpoint
    percentile: float
    ms: float | None
    """The median confirmed window's percentile; None where that falls among failures."""
