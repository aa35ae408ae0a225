"""What the analysis concludes. `summary.json` is this, and every report is drawn from it alone."""

from typing import Literal

from pydantic import Field

from tailfault.analysis.compared import Comparison
from tailfault.analysis.explanations import Diagnosis, Efficiency, SlowestRequests
from tailfault.analysis.gate.window_median import WindowMedian
from tailfault.analysis.patterns import PairEffect, Stability
from tailfault.analysis.replay_results import Replay
from tailfault.analysis.result import Endpoint as Endpoint
from tailfault.analysis.result import FaultVerdict as FaultVerdict
from tailfault.analysis.result import Percentile as Percentile
from tailfault.analysis.result import Result as Result
from tailfault.analysis.result import Verdict as Verdict
from tailfault.records import CONTROL
from tailfault.store.model import FORMAT, Delivery, Ending, Manifest, Objective

StageVerdict = Literal["hit", "knock_on", "not_shown", "untested"]


class Distribution(Result):
    count: int
    percentiles: dict[str, Percentile]
    """p50, p90, p95, p99, p99.9, and any other that an SLO names."""
    max_ms: float | None
    """The slowest that did not fail."""


class Measures(Result):
    """One workload over some set of requests: the whole run, or one condition's windows."""

    scheduled: int
    ok: int
    failed: int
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


class EndpointEffect(Result):
    endpoint: Endpoint
    percentile: float | None
    control_ms: float | None
    fault_ms: float | None
    effect: float | None
    interval: tuple[float | None, float | None] | None
    lower_bound: bool


FAILED_SHARE = EndpointEffect(
    endpoint="failed",
    percentile=None,
    control_ms=None,
    fault_ms=None,
    effect=None,
    interval=None,
    lower_bound=False,
)
"""The failed share has no times. Its figures are `control_failed_share` and `fault_failed_share`."""


class Attribution(Result):
    """One workload under one fault. Its figures speak of `endpoint`; `endpoints` holds the others too."""

    workload: str
    fault: str
    verdict: FaultVerdict
    reason: str
    """Why this verdict, in a sentence."""
    endpoint: Endpoint
    percentile: float | None
    """The window percentile behind the figures: 99, or lower where controls fail too."""
    worst_request: bool
    """Windows held under 100 requests, so their "p99" is their worst request."""
    control_ms: float | None
    fault_ms: float | None
    """Medians of the windows' percentile; None when censored or absent."""
    effect: float | None
    """0.5 is +50%."""
    interval: tuple[float | None, float | None] | None
    """95%; an end is None where the data do not bound it."""
    lower_bound: bool
    """Windows were censored by failures, so the true effect is at least `effect`."""
    p_value: float | None
    """Holm-adjusted."""
    control_failed_share: float | None
    fault_failed_share: float | None
    blocks: int
    void_blocks: int
    packets: int | None
    """None for another tool's log, which counted none."""
    endpoints: tuple[EndpointEffect, ...]
    baseline: str = CONTROL
    """The condition against which `fault` is measured."""
    blocks_to_settle: int | None = None
    """For an inconclusive row that more blocks would help: about how many in all."""
    chance: float | None = None
    """In a timeline: the chance that some harmless fault's window outdoes every fault-free one."""
    recovery_s: float | None = None
    """In a timeline: how long after a fault that coincided requests were as before; None if never."""
    closed_loop: bool = False
    """The workload sent less when it was answered slowly, so the figures understate the harm."""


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


class SloResult(Result):
    """One objective in one condition."""

    objective: Objective
    condition: str
    verdict: Verdict
    value: float | None
    """What was judged, in the limit's unit; None when censored or unknown."""
    censored: bool
    samples: int
    reason: str
    over_limit: bool = False
    """The samples show a breach, even if they are too few for a `value`."""
    qualified: bool = False
    """`reason` says more than the value and the limit do."""


class Summary(Result):
    format: int = FORMAT
    verdict: Verdict
    valid: bool
    """The run did what was planned: it completed, the generator kept up, and every fault could be judged."""
    headline: str
    """The verdict in a sentence. An overload with no fault comes before anything else."""
    warnings: tuple[str, ...]
    workloads: dict[str, WorkloadResult]
    attribution: tuple[Attribution, ...]
    """Ranked: blamed first, the worst at the top."""
    slos: tuple[SloResult, ...]
    own_lag_ms: dict[str, float]
    """The worst lag of each of our own processes."""
    ending: Ending
    run: Manifest
    pipelines: tuple[PipelineEffect, ...] = ()
    diagnoses: tuple[Diagnosis, ...] = ()
    """In the order of `attribution`."""
    slowest: tuple[SlowestRequests, ...] = ()
    efficiency: tuple[Efficiency, ...] = ()
    pairs: tuple[PairEffect, ...] = ()
    stability: tuple[Stability, ...] = ()
    window_medians: tuple[WindowMedian, ...] = ()
    comparisons: tuple[Comparison, ...] = ()
    """Of mitigations and builds. Ranked: worse first, then better, the largest at the top."""
    replay: Replay | None = None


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


class Analysis(Result):
    summary: Summary
    deliveries: tuple[Delivery, ...]
    series: tuple[Series, ...]
    tails: tuple[TailCurve, ...]
    telemetry: tuple[TelemetryLine, ...] = ()
    replay_series: tuple[Series, ...] = ()
    """The recorded one, and then the reproduced one; likewise `replay_tails`."""
    replay_tails: tuple[TailCurve, ...] = ()
