"""Each of a run's metrics against the accepted runs before it."""

from collections.abc import Sequence
from typing import Literal

from tailfault.analysis.gate.entries import Entry
from tailfault.analysis.gate.limits import band_of
from tailfault.analysis.gate.metrics import Metric, Reading
from tailfault.analysis.result import Result

MOST_RUNS = 20
FEWEST_RUNS = 10
"""With fewer, a limit only advises."""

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
    """The pinned reference set the limit, since its own is the lower."""
    improved: bool = False
    """It lies further below the usual than the limit lies above."""


def check_all(run: Entry, accepted: Sequence[Entry]) -> list[Check]:
    """`accepted` is in order of time, and without `run`."""
    pin = max(accepted, key=lambda entry: entry.ruling.pinned_in_turn, default=None)
    pin = pin if pin and pin.ruling.pinned_in_turn else None
    checks = [_check(reading, accepted, pin, len(run.readings)) for reading in run.readings]
    return checks + _missing(run, accepted[-MOST_RUNS:])


def _check(reading: Reading, accepted: Sequence[Entry], pin: Entry | None, metrics: int) -> Check:
    metric = reading.metric
    restarts = [place for place, entry in enumerate(accepted) if metric in entry.ruling.restarts]
    since = accepted[max(restarts, default=0) :]
    recent = _scores(metric, since[-MOST_RUNS:])
    seen = Check(
        metric=metric, status="advisory", value=reading.value, censored=reading.censored, runs=len(recent)
    )
    if len(recent) < 2:
        return seen
    band, runs, pinned = band_of(metric, recent, metrics), len(recent), False
    reference = _scores(metric, _reference(since, pin)) if pin else []
    if len(reference) >= FEWEST_RUNS:
        pinned_band = band_of(metric, reference, metrics)
        if pinned_band.limit < band.limit or runs < FEWEST_RUNS:
            band, runs, pinned = pinned_band, len(reference), True
    score = metric.score(reading.value)
    status: Status
    if runs >= FEWEST_RUNS:
        status = "over" if score > band.limit else "within"
    else:
        status = "advisory_over" if score > band.limit else "advisory"
    figures = {"usual": metric.value(band.mean), "limit": metric.value(band.limit), "runs": runs}
    improved = score < band.mean - band.margin
    return seen.model_copy(update={"status": status, "pinned": pinned, "improved": improved, **figures})


def _scores(metric: Metric, entries: Sequence[Entry]) -> list[float]:
    readings = (entry.by_metric.get(metric) for entry in entries)
    return [metric.score(reading.value) for reading in readings if reading]


def _reference(entries: Sequence[Entry], pin: Entry) -> Sequence[Entry]:
    """The history as it stood at the pinned run: one run alone is too noisy to be held against others."""
    until_pin = sum(entry.place <= pin.place for entry in entries)
    return entries[: max(until_pin, FEWEST_RUNS)][-MOST_RUNS:]


def _missing(run: Entry, recent: Sequence[Entry]) -> list[Check]:
    """What every recent run measured and this one did not has not passed."""
    if len(recent) < FEWEST_RUNS:
        return []
    measured = {metric.subject for metric in run.by_metric}
    return [
        Check(metric=metric, status="missing", value=None, runs=len(recent))
        for metric in recent[-1].by_metric
        if metric.subject not in measured and all(metric in entry.by_metric for entry in recent)
    ]
