"""Each of a run's metrics against the accepted runs before it: the latest ones, and a fixed reference."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from tailfault.analysis.gate.entries import Entry
from tailfault.analysis.gate.limits import OF_SPEEDS, OF_THE_REST, Band, Tolerance, band_of
from tailfault.analysis.gate.metrics import FAR_TAIL, MEDIAN, Metric, Reading, speeds_among
from tailfault.analysis.result import Result

MOST_RUNS = 20
FEWEST_RUNS = 10
"""With fewer, a limit only advises."""
_FAR_OFF = 0.001

Status = Literal["confirmed", "over", "missing", "advisory_over", "advisory", "within"]


class Check(Result):
    """Figures are milliseconds, or shares from 0 to 1."""

    metric: Metric
    status: Status
    value: float | None
    censored: bool = False
    runs: int
    usual: float | None = None
    """The mean of the runs that set `limit`; for a time, the geometric mean."""
    limit: float | None = None
    pinned: bool = False
    """The reference set the limit, since its own is the lower."""
    improved: bool = False
    """It lies further below the usual than the limit lies above."""


class _Past(NamedTuple):
    """The earlier runs, in order of time."""

    accepted: Sequence[Entry]
    cleared: Sequence[Entry]
    """Over a limit, and followed by an accepted run."""
    suspects: Sequence[Entry]
    """Kept out since the last accepted run."""
    pin: Entry | None

    @classmethod
    def of(cls, earlier: Sequence[Entry]) -> "_Past":
        accepted = [entry for entry in earlier if entry.accepted]
        last_turn = max((entry.ruling.turn for entry in accepted), default=0)
        pins = (entry for entry in accepted if entry.ruling.pinned_in_turn)
        return cls(
            accepted,
            [e for e in earlier if e.ruling.outcome == "unconfirmed" and e.ruling.turn < last_turn],
            [e for e in earlier if not e.accepted and e.ruling.turn >= last_turn],
            max(pins, key=lambda entry: entry.ruling.pinned_in_turn, default=None),
        )


class _Point(NamedTuple):
    place: tuple[float, int, str]
    score: float


class _Baseline(NamedTuple):
    band: Band
    runs: int
    is_reference: bool


def check_all(run: Entry, earlier: Sequence[Entry]) -> list[Check]:
    """`earlier` is in order of time, and without `run`."""
    past, speeds = _Past.of(earlier), speeds_among(run.by_metric)
    checks = []
    for metric, reading in run.by_metric.items():
        if metric in speeds:
            tolerance = OF_SPEEDS[metric.endpoint].shared_by(len(speeds))
        else:
            tolerance = OF_THE_REST.shared_by(len(run.by_metric) - len(speeds))
        checks.append(_check(reading, past, tolerance))
    return checks + _missing(run, past.accepted[-MOST_RUNS:])


def _check(reading: Reading, past: _Past, tolerance: Tolerance) -> Check:
    metric, score = reading.metric, reading.metric.score(reading.value)
    restarts = [place for place, entry in enumerate(past.accepted) if metric in entry.ruling.restarts]
    since, cleared = _points(metric, past.accepted[max(restarts, default=0) :]), _points(metric, past.cleared)
    seen = Check(
        metric=metric, status="advisory", value=reading.value, censored=reading.censored, runs=len(since)
    )
    if len(since) < 2:
        return seen
    # The reference stays where it is. The latest runs alone would follow a slow creep upwards.
    until_pin = sum(point.place <= past.pin.place for point in since) if past.pin else 0
    reference = since[: max(until_pin or MOST_RUNS, FEWEST_RUNS)]
    baselines = [
        _Baseline(
            _band(metric, runs[-MOST_RUNS:], cleared, tolerance), len(runs[-MOST_RUNS:]), runs is reference
        )
        for runs in (since, reference)
    ]
    band, runs, pinned = min(baselines, key=lambda each: each.band.limit(tolerance.rerun))
    limit = band.limit(tolerance.rerun)
    status: Status
    if runs < FEWEST_RUNS:
        status = "advisory_over" if score > limit else "advisory"
    elif score <= limit:
        status = "within"
    else:
        suspects = [each for each in past.suspects if metric in each.ruling.over]
        over = [score, *(point.score for point in _points(metric, suspects))]
        by_chance = min(each.band.limit(tolerance.false_alarm, len(over)) for each in baselines)
        # One slow-down of the host sets a p99.9, and two runs in a row have one too often.
        enough = len(over) >= (3 if metric.percentile == FAR_TAIL else 2)
        status = "confirmed" if enough and fmean(over) > by_chance else "over"
    figures = {"usual": metric.value(band.mean), "limit": metric.value(limit), "runs": runs}
    improved = band.mean - score > band.limit(tolerance.false_alarm) - band.mean
    return seen.model_copy(update={"status": status, "pinned": pinned, "improved": improved, **figures})


def _band(metric: Metric, runs: Sequence[_Point], cleared: Sequence[_Point], tolerance: Tolerance) -> Band:
    """With the cleared runs among them, or the limit would sink as it cut off its own upper tail.

    One that lay far off stays out, since it would widen the limit past a real regression.
    """
    scores = [point.score for point in runs]
    far_off = band_of(metric, scores, tolerance.floor).limit(_FAR_OFF)
    first, last = runs[0].place, runs[-1].place
    scores += [point.score for point in cleared if first < point.place < last and point.score <= far_off]
    return band_of(metric, scores, tolerance.floor)


def _points(metric: Metric, entries: Sequence[Entry]) -> list[_Point]:
    readings = ((entry, entry.by_metric.get(metric)) for entry in entries)
    return [_Point(entry.place, metric.score(reading.value)) for entry, reading in readings if reading]


def _missing(run: Entry, recent: Sequence[Entry]) -> list[Check]:
    """What every recent run measured and this one did not has not passed.

    One tail may stand for another. A stream's whole time may be absent, since it needs long windows.
    """
    if len(recent) < FEWEST_RUNS:
        return []
    covered = {metric.subject for metric in run.by_metric if metric.percentile != MEDIAN}
    covered |= {
        (each.workload, each.condition, "latency") for each in run.by_metric if each.endpoint == "ttft"
    }
    return [
        Check(metric=metric, status="missing", value=None, runs=len(recent))
        for metric in recent[-1].by_metric
        if metric not in run.by_metric
        and metric.subject not in covered
        and all(metric in entry.by_metric for entry in recent)
    ]
