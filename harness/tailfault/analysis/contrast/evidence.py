"""What the blocks of a switchback show about one contrast on one workload, before any verdict is drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tailfault.analysis.measure.conditions import Block, Contrast
from tailfault.analysis.measure.ledger import Observations
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.summary import EndpointEffect
from tailfault.analysis.stats.power import advised_blocks, min_blocks
from tailfault.wording import change, duration_or_failure, typical


@dataclass(frozen=True)
class TimeEvidence:
    observed: Observations
    figures: EndpointEffect
    p_value: float
    net_effect: float
    """Like `p_value`, it is found after our own lag has been charged against the fault."""
    kept: tuple[Block, ...]
    """Those that took part: confirmed, with samples in each window, and not void by our lag."""
    lagged_blocks: int
    shaken_blocks: int
    """Those that our lag could explain, but that were kept: it was routine, and did not follow the fault."""
    usual_lag_ms: float
    samples: int
    """Under the condition, in the blocks that were kept."""
    upper_bound: bool
    """The baselines were censored, so the true effect is at most the one given."""

    @property
    def blocks(self) -> int:
        return len(self.kept)

    @property
    def name(self) -> str:
        return typical(self.figures.endpoint, self.figures.percentile, self.figures.worst_request)

    @property
    def is_censored(self) -> bool:
        return self.figures.fault_ms is None and self.figures.effect is not None

    def movement(self, how: str = "") -> str:
        """Such as "from 31 ms to 62 ms (+100%; 95% interval +80% to +125%)". `how` follows the change."""
        figures = self.figures
        times = f"from {duration_or_failure(figures.control_ms)} to {duration_or_failure(figures.fault_ms)}"
        if None in (figures.control_ms, figures.fault_ms) or figures.effect is None or self.upper_bound:
            return times
        size = f"{change(figures.effect)}{how}"
        low, high = figures.interval or (None, None)
        if figures.lower_bound:
            return f"{times} (at least {size})"
        if low is None or high is None:
            return f"{times} ({size})"
        return f"{times} ({size}; 95% interval {change(low)} to {change(high)})"


@dataclass(frozen=True)
class FailureEvidence:
    """Its counts are the ledger's, of the whole of each condition."""

    p_value: float
    lagged_blocks: int
    fault_failed: int
    fault_requests: int
    control_failed: int
    control_requests: int
    rise: float
    """In the blocks that were tested."""
    mostly_timeouts: bool

    @property
    def fault_share(self) -> float | None:
        return self.fault_failed / self.fault_requests if self.fault_requests else None

    @property
    def control_share(self) -> float | None:
        return self.control_failed / self.control_requests if self.control_requests else None


Lead = TimeEvidence | FailureEvidence
"""An endpoint with which a verdict may lead."""


def how_telling(observed: Observations, tail_effect: float, median_effect: float) -> float:
    """One stall raises a window's TPOT too, and slower tokens its longest gap. The median tells which."""
    if observed.endpoint == "tpot":
        return 1.25 * math.log1p(max(median_effect, 0))
    return math.log1p(max(median_effect, 0) if observed.charges.whole else tail_effect)


@dataclass(frozen=True)
class Evidence:
    workload: MeasuredWorkload
    contrast: Contrast
    tests: int
    """How many are corrected together with it."""
    baselines: int
    """The baseline windows in each block."""
    confirmed: tuple[Block, ...]
    unconfirmed: tuple[str, ...]
    """What went wrong, for each block whose fault is not known to have happened."""
    packets: int | None
    washout_ms: float
    timed: tuple[TimeEvidence, ...]
    """The tails that an all-clear must bound."""
    further: tuple[TimeEvidence, ...]
    """p99.9 where the sample allows it, and whole-answer time where the windows do."""
    medians: tuple[TimeEvidence, ...]
    failures: FailureEvidence
    p_value: float
    """That the condition changed nothing, by every endpoint together."""
    falling: bool = False
    """Every p and net effect speaks of a fall, not a rise. The figures are the same either way."""

    @property
    def blocks(self) -> int:
        return len(self.confirmed) + len(self.unconfirmed)

    @property
    def needed_blocks(self) -> int:
        return min_blocks(self.tests, self.baselines)

    @property
    def advised_blocks(self) -> int:
        return max(self.needed_blocks, advised_blocks(self.baselines))

    @property
    def observed(self) -> list[TimeEvidence]:
        """A stream that arrives in one piece has no gaps to judge."""
        wait, *others = self.timed
        return [wait, *(timed for timed in others if len(timed.observed.ms))]

    def telling(self, shown: Sequence[TimeEvidence]) -> Lead:
        """Of the times that moved, the one to lead with; or the failed share, if that is what moved them."""

        def weight(timed: TimeEvidence) -> float:
            middle = next(each for each in self.medians if each.observed is timed.observed)
            return how_telling(timed.observed, timed.net_effect, middle.net_effect)

        lead = max(shown, key=weight)
        censored = lead.upper_bound if self.falling else lead.is_censored
        is_a_wait = lead.observed is self.workload.ledger.wait and self.failures.mostly_timeouts
        return self.failures if censored and not is_a_wait else lead
