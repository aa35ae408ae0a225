"""Telemetry, binned for drawing, and so few points of it that a report stays small however long the run."""

import math

import numpy as np

from tailfault.analysis.arrays import Floats
from tailfault.analysis.conditions import History
from tailfault.analysis.readings import Readings, readings_of
from tailfault.analysis.results import TelemetryLine
from tailfault.series import meaning_of
from tailfault.store.run import Run

MAX_BINS = 1_500
MAX_POINTS = 100_000
"""Of all lines together. Many lines get wider bins, and none is left out."""

_BINS_S = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_WORST_WHEN_LOW = {"link_up"}


def telemetry_lines(run: Run, history: History) -> list[TelemetryLine]:
    length_s = history.manifest.duration_s if history.completed else _last_news_s(run, history)
    moving = [each for each in readings_of(run) if _says_something(each)]
    if not moving or length_s <= 0:
        return []
    narrowest_s = length_s / max(1, min(MAX_BINS, MAX_POINTS // len(moving)))
    lines = (_line(each, length_s, narrowest_s) for each in moving)
    return [line for line in lines if any(value is not None for value in line.values)]


def _last_news_s(run: Run, history: History) -> float:
    last_s = float(run.telemetry.at_s.to_numpy(float).max(initial=0.0))
    return min(history.manifest.duration_s, max(history.horizon_s, last_s))


def _says_something(readings: Readings) -> bool:
    if meaning_of(readings.series).counter:
        return bool((np.diff(readings.values) > 0).any())
    return bool(readings.values.any()) or readings.series in _WORST_WHEN_LOW


def _line(readings: Readings, length_s: float, narrowest_s: float) -> TelemetryLine:
    needed_s = max(narrowest_s, 0.9 * readings.interval_s)
    bin_s = next((each for each in _BINS_S if each >= needed_s), 3600 * math.ceil(needed_s / 3600))
    starts_s = np.arange(max(1, math.ceil(round(length_s / bin_s, 6))), dtype=float) * bin_s
    bins = np.column_stack((starts_s, starts_s + bin_s))
    if meaning_of(readings.series).counter:
        values = readings.rate(bins)
    else:
        worst = readings.lowest(bins) if readings.series in _WORST_WHEN_LOW else readings.highest(bins)
        # A reading that comes a little late leaves a bin empty, which is no gap.
        bridged = np.isnan(worst) & (readings.covered_s(bins) > 0.999 * bin_s)
        values = np.where(bridged, readings.mean(bins), worst)
    return TelemetryLine(source=readings.source, series=readings.series, bin_s=bin_s, values=_short(values))


def _short(values: Floats) -> tuple[float | None, ...]:
    return tuple(float(f"{value:.4g}") if math.isfinite(value) else None for value in values.tolist())
