"""The part of the summary that says which mitigation works, and which build is the faster."""

from typing import Literal

from tailfault.analysis.result import Endpoint, FaultVerdict, Percentile, Result, Verdict

ComparisonVerdict = Literal["better", "worse", "no_different", "inconclusive", "invalid"]


class Side(Result):
    """One of the two conditions."""

    condition: str
    ms: float | None
    """The median window's percentile; None when `censored` or absent."""
    censored: bool
    failed_share: float | None
    samples: int
    pooled: dict[str, Percentile]
    """p99 and p99.9 of the `samples` that the ledger charges to it."""
    slo_verdict: Verdict | None
    """The gravest among the workload's SLOs that name either side; None if there are none."""
    bulk_bytes_per_s: float | None


class Comparison(Result):
    """One workload with a mitigation or on a later build, against the same faults without."""

    workload: str
    mitigation: str | None
    build: str | None
    verdict: ComparisonVerdict
    reason: str
    endpoint: Endpoint
    percentile: float | None
    worst_request: bool
    before: Side
    after: Side
    effect: float | None
    """-0.8 is 80% lower, a gain. None for the failed share, and where both sides are censored."""
    interval: tuple[float | None, float | None] | None
    bound: Literal["upper", "lower"] | None
    """Failures censor one side, so `effect` is only such a bound on the true one."""
    p_value: float | None
    """Holm-adjusted over both directions of every comparison."""
    blocks: int
    void_blocks: int
    fault_verdict: FaultVerdict | None
    """That of the faults alone on this workload; None against the control."""
    harm_removed: float | None
    """The share of a blamed fault's rise that a better mitigation takes away; at least that with a bound."""
    extra_requests: float | None
    """Copies sent for each request; None unless the client hedged or failed over."""

    @property
    def candidate(self) -> str:
        return self.mitigation or self.build or ""
