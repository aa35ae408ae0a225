"""The part of the summary that says what each workload measured, before anything is judged."""

from pydantic import Field

from tailfault.analysis.result import Distribution, Result


class Measures(Result):
    """One workload over the whole run, or what the ledger charges to one condition."""

    scheduled: int
    ok: int
    failed: int
    unsent: int = 0
    """Our own shortfall, which is in no percentile and no failed share."""
    outcomes: dict[str, int]
    metrics: dict[str, Distribution]
    """latency and jitter; for streams also ttft, first_answer, tpot and max_gap."""
    deadline_misses: int | None
    goodput_rps: float | None
    output_tokens_per_s: float | None
    input_tokens: int | None
    cached_tokens: int | None
    sent_rps: float | None = None
    """The rate of requests that were sent. In a closed loop it falls when the service slows."""

    @property
    def judged(self) -> int:
        """The requests of which `failed` is a share."""
        return self.ok + self.failed


class BlindSpell(Result):
    """From the due time of a camera's last good frame to that of its next, with only misses between."""

    source: int
    began_s: float
    length_s: float
    missed_frames: int
    condition: str | None
    """That of its first missed frame; None in the warm-up."""
    in_washout: bool
    to_the_end: bool
    """No good frame followed, so it lasted at least this long."""


class Camera(Result):
    source: int
    frames: int
    missed_frames: int
    longest_blind: BlindSpell | None


class Cameras(Result):
    each: tuple[Camera, ...]
    """Worst first."""
    longest_blind: dict[str, BlindSpell | None]
    """By the condition in which it began."""


class StageResult(Result):
    """One stage of a pipeline over the whole run."""

    started: int
    failed: int
    cancelled: int
    retries: int
    time: Distribution


class WorkloadResult(Measures):
    offered_rps: float | None
    """None for a closed loop, which has no schedule."""
    achieved_rps: float | None
    """The rate at which requests were really sent."""
    answered_rps: float | None = None
    """The rate at which whole answers arrived while the load was on."""
    send_lag: Distribution
    generator_kept_up: bool | None
    """None for another tool's log, which does not say."""
    overloaded: bool
    """The service did not hold this load with no fault at all."""
    conditions: dict[str, Measures]
    errors: dict[str, int]
    """The commonest failure messages and their counts."""
    closed_loop: bool = False
    cameras: Cameras | None = None
    stages: dict[str, StageResult] = Field(default_factory=dict)
