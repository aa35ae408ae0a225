"""The figures of a run that the gate follows from night to night.

They are absolute. A fault's effect would rise whenever the service got faster without the fault.
"""

import math
import statistics
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tailfault.analysis.model.measurements import Endpoint, Measures, ResultModel
from tailfault.analysis.model.summary import Attribution, Summary
from tailfault.records import CONTROL
from tailfault.wording import label, measure, typical

MEDIAN, FAR_TAIL = 50.0, 99.9

_TAIL = 99.0
_POOLED = (_TAIL, 95.0, 90.0)
_OF_STREAMS: tuple[Endpoint, ...] = ("ttft", "tpot", "max_gap", "latency")
_SHORTEST_MS = 1e-3


class Metric(ResultModel):
    workload: str
    condition: str
    endpoint: Endpoint
    percentile: float | None = None
    pooled: bool = False
    """Of all that is charged to the condition. Otherwise it is the median of its windows' percentiles."""

    @property
    def measured(self) -> str:
        return (measure if self.pooled else typical)(self.endpoint, self.percentile)

    @property
    def name(self) -> str:
        return f"{self.measured} of {self.workload} during {self.condition}"

    @property
    def quantity(self) -> tuple[str, str, Endpoint]:
        """What it measures, at whichever percentile."""
        return self.workload, self.condition, self.endpoint

    def score(self, value: float) -> float:
        """The scale on which runs are compared."""
        return value if self.endpoint == "failed" else math.log(max(value, _SHORTEST_MS))

    def value(self, score: float) -> float:
        return min(score, 1) if self.endpoint == "failed" else math.exp(min(score, 100))


class Reading(ResultModel):
    metric: Metric
    value: float
    """Milliseconds, or a share from 0 to 1."""
    censored: bool = False
    """It fell among failures. `value` then scores ln(timeout) plus the failed share, and is no real time."""


class _Time(NamedTuple):
    percentile: float
    ms: float
    """Infinite among failures."""
    pooled: bool = False


def speeds_among(metrics: Collection[Metric]) -> set[Metric]:
    """Each workload's steadiest figure: with no fault on, its median TPOT, or else its median latency."""
    medians = [
        each for each in metrics if (each.condition, each.percentile, each.pooled) == (CONTROL, MEDIAN, True)
    ]
    speeds = {
        each.workload: each for kind in ("latency", "tpot") for each in medians if each.endpoint == kind
    }
    return set(speeds.values())


def readings_of(summary: Summary) -> Iterator[Reading]:
    of_variants = {
        (each.workload, each.condition, each.endpoint): [
            _Time(each.percentile, math.inf if each.ms is None else each.ms)
        ]
        for each in summary.window_medians
    }
    for workload, result in summary.workloads.items():
        info = summary.run.workloads[workload]
        endpoints: tuple[Endpoint, ...] = _OF_STREAMS if info.streams else ("latency",)
        rows = [row for row in summary.attribution if row.workload == workload]
        for condition, measures in result.conditions.items():
            # A condition's own row has every block. Only the control has to be read from others' rows.
            own = [row for row in rows if row.fault == condition]
            telling = own or [row for row in rows if row.baseline == condition]
            failed = measures.failed / measures.judged if measures.judged else None
            for endpoint in endpoints:
                scored = of_variants.get((workload, condition, endpoint))
                tails = scored or _tails(condition, endpoint, telling, measures)
                for time in (
                    *_pooled(MEDIAN, endpoint, measures),
                    *tails,
                    *_pooled(FAR_TAIL, endpoint, measures),
                ):
                    censored = math.isinf(time.ms)
                    yield Reading(
                        metric=Metric(
                            workload=workload,
                            condition=condition,
                            endpoint=endpoint,
                            percentile=time.percentile,
                            pooled=time.pooled,
                        ),
                        value=1000 * info.timeout_s * math.exp(failed or 0) if censored else time.ms,
                        censored=censored,
                    )
            if failed is not None:
                yield Reading(
                    metric=Metric(workload=workload, condition=condition, endpoint="failed"), value=failed
                )


def _tails(
    condition: str, endpoint: Endpoint, rows: Sequence[Attribution], measures: Measures
) -> list[_Time]:
    effects = [
        (row, each)
        for row in rows
        for each in row.endpoints
        if each.endpoint == endpoint and each.percentile != FAR_TAIL
    ]
    if not effects:
        return _pooled_tails(endpoint, measures)
    scored = [
        (each.percentile, each.fault_ms if row.fault == condition else each.control_ms)
        for row, each in effects
        if each.percentile and each.effect is not None
    ]
    if not scored:
        return []
    percentile = max(percentile for percentile, _ in scored)
    ms = statistics.median(math.inf if ms is None else ms for at, ms in scored if at == percentile)
    # A lower percentile is used only where failures hide the p99, so it must not pass for an improvement.
    hidden = [_Time(_TAIL, math.inf)] if percentile < _TAIL else []
    return [_Time(percentile, ms), *hidden] if percentile > MEDIAN else hidden


def _pooled_tails(endpoint: Endpoint, measures: Measures) -> list[_Time]:
    """The highest percentile that the samples allow, after any higher that fell among failures."""
    times: list[_Time] = []
    for percentile in _POOLED:
        times += _pooled(percentile, endpoint, measures)
        if times and math.isfinite(times[-1].ms):
            break
    return times


def _pooled(percentile: float, endpoint: Endpoint, measures: Measures) -> list[_Time]:
    """Nothing where the samples are too few."""
    found = (
        measures.metrics[endpoint].percentiles[label(percentile)] if endpoint in measures.metrics else None
    )
    if found is None or (found.ms is None and not found.censored):
        return []
    return [_Time(percentile, math.inf if found.ms is None else found.ms, pooled=True)]
