"""The lines that reports draw, cut down to a size that does not grow with the run."""

import math
from collections.abc import Sequence

import numpy as np

from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.model.measurements import MetricSeries, TailCurve
from tailfault.analysis.stats.arrays import Span, cuts
from tailfault.analysis.stats.percentiles import USUAL, Signal, count_failed, finite, nearest_rank
from tailfault.analysis.stats.power import sample_floor

MOST_BINS = 1500
_SAMPLES_PER_BIN = 4
_EVEN_STEPS_IN_NINES = (100 * (1 - 10 ** (-step / 20)) for step in range(7, 121))
_TAIL = sorted({*USUAL, *(round(percentile, 6) for percentile in _EVEN_STEPS_IN_NINES)})


def series_of(workload: str, signal: Signal, schedule: PlayedSchedule) -> MetricSeries:
    """`at_s` is each bin's start."""
    bin_s = _bin_width(schedule, len(signal.ms))
    starts = [round(place * bin_s, 6) for place in range(math.ceil(schedule.horizon_s / bin_s - 1e-9))]
    ends = [*starts[1:], schedule.horizon_s][: len(starts)]
    bins = [np.sort(signal.ms[cut]) for cut in cuts(signal.at_s, list(map(Span, starts, ends)))]
    failed = [count_failed(ordered) for ordered in bins]
    return MetricSeries(
        workload=workload,
        metric=signal.endpoint,
        bin_s=bin_s,
        at_s=tuple(starts),
        p50_ms=tuple(finite(nearest_rank(ordered, 50)) for ordered in bins),
        worst_ms=tuple(
            float(ordered[-1 - lost]) if lost < len(ordered) else None
            for ordered, lost in zip(bins, failed, strict=True)
        ),
        count=tuple(map(len, bins)),
        failed=tuple(failed),
    )


def _bin_width(schedule: PlayedSchedule, samples: int) -> float:
    """A round width that holds a few samples, unless that would blur a fault's window."""
    lengths = [window.end_s - window.start_s for window in schedule.manifest.windows]
    filled_s = _SAMPLES_PER_BIN * schedule.horizon_s / max(samples, _SAMPLES_PER_BIN)
    wanted_s = max(0.1, schedule.horizon_s / MOST_BINS, min(filled_s, min(lengths, default=math.inf) / 3))
    decade = 10.0 ** math.floor(math.log10(wanted_s))
    return next(round(step * decade, 6) for step in (1, 2, 2.5, 5, 10) if step * decade >= wanted_s)


def tail_of(workload: str, signal: Signal, condition: str, spans: Sequence[Span]) -> TailCurve:
    ordered = signal.pooled(spans)
    reached = [percentile for percentile in _TAIL if len(ordered) >= sample_floor(percentile)]
    times = [ms for percentile in reached if math.isfinite(ms := nearest_rank(ordered, percentile))]
    failed = count_failed(ordered)
    return TailCurve(
        workload=workload,
        metric=signal.endpoint,
        condition=condition,
        percentiles=tuple(reached[: len(times)]),
        ms=tuple(times),
        censored_from=100 * (len(ordered) - failed) / len(ordered) if failed else None,
    )
