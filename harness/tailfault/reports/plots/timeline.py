"""Latency and telemetry over time, under one named lane for each fault. All these plots zoom together."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from bokeh.models import BoxZoomTool, ColumnDataSource, HoverTool, NoOverlap, PrintfTickFormatter, Range1d
from bokeh.models.renderers.renderer import DataRenderer
from bokeh.plotting import figure

from tailfault.analysis.results import Series
from tailfault.reports import wording
from tailfault.reports.gauges import Gauge, readings
from tailfault.reports.plots import look
from tailfault.store.model import Window

LANE_PX = 15


class TimeAxis:
    """The run's clock and its fault windows."""

    def __init__(self, windows: Sequence[Window], end_s: float, pens: Mapping[str, look.Pen]) -> None:
        switched_on = {window.condition for window in windows}
        self.lanes = [name for name in pens if name in switched_on]
        self._range = Range1d(
            start=0, end=end_s, bounds=(0, end_s), name="clock"
        )  # report.js finds it by name
        self._windows = ColumnDataSource(
            data={
                "start_s": [window.start_s for window in windows],
                "end_s": [window.end_s for window in windows],
                "lane": [self.lanes.index(window.condition) for window in windows],
                "name": [wording.shortened(window.condition, 64) for window in windows],
                "colour": [pens[window.condition].colour for window in windows],
            }
        )
        longest = max((len(wording.shortened(name)) for name in self.lanes), default=0)
        self._margin_px = max(80, 14 + 7 * longest)

    def lanes_plot(self) -> figure:
        rows = Range1d(start=len(self.lanes) - 0.5, end=-0.5)
        plot = self._plot(LANE_PX * len(self.lanes) + 10, y_range=rows)
        bars = plot.hbar(
            y="lane", left="start_s", right="end_s", height=0.62, color="colour", source=self._windows
        )
        look.label_axis(plot, 1, {lane: wording.shortened(name) for lane, name in enumerate(self.lanes)})
        plot.xaxis[0].visible = False
        plot.add_tools(HoverTool(renderers=[bars], tooltips="@name: @start_s{0.0[0]} s to @end_s{0.0[0]} s"))
        return plot

    def series_plot(self, series: Series) -> figure:
        scale = look.TimeScale.around([*series.p50_ms, *series.worst_ms], any(series.failed))
        plot = self._track(200, y_axis_type="log", y_range=scale.range())
        look.label_axis(plot, 1, scale.labels())
        source = _bins(series, scale)
        slowest = plot.scatter("at_s", "worst_ms", size=3.5, color=look.INK, line_color=None, source=source)
        plot.line("at_s", "p50_ms", color=look.BLUE, line_width=1.4, line_join="round", source=source)
        failures = plot.scatter(
            "at_s", scale.failed_ms, marker="x", size=7, color=look.VERMILION, source=_failures(series)
        )
        when = ("at", "@at_s{0.00} s")
        counts = [("requests", "@count"), ("failed", "@failed")]
        times = [("slowest", "@worst_ms{0,0.0} ms"), ("median", "@p50_ms{0,0.0} ms")]
        plot.add_tools(
            HoverTool(renderers=[slowest], tooltips=[when, *times, *counts], limit=1, visible=False),
            HoverTool(renderers=[failures], tooltips=[when, *counts], limit=1, visible=False),
        )
        return plot

    def gauge_plot(self, gauge: Gauge, pens: Mapping[str, look.Pen]) -> figure:
        """A gap in the readings is a gap in the line."""
        unit = gauge.meaning.unit
        seen = np.concatenate([readings(line) for line in gauge.lines])
        seen = seen[np.isfinite(seen)]
        low, high = float(seen.min(initial=0)), float(seen.max(initial=1 if unit == "share" else 0))
        span = high - low or 1
        plot = self._track(112, y_range=Range1d(start=low - 0.05 * span, end=high + 0.1 * span))
        look.label_axis(plot, 1, {tick: _tick_label(tick, unit) for tick in _round_ticks(low, low + span)})
        curves: list[DataRenderer] = []
        for line in reversed(gauge.lines):
            values, pen = readings(line), pens[line.source]
            at_s = (np.arange(len(values)) + 0.5) * line.bin_s
            source = ColumnDataSource(
                data={"at_s": at_s.astype(np.float32), "value": values.astype(np.float32)}
            )
            style: dict[str, Any] = {"color": pen.colour, "name": wording.shortened(line.source, 64)}
            curves.append(
                plot.line("at_s", "value", source=source, line_dash=list(pen.dash), line_width=1.5, **style)
            )
            read = np.isfinite(np.pad(values, 1, constant_values=np.nan))
            if (lone := read[1:-1] & ~read[:-2] & ~read[2:]).any():
                plot.scatter(at_s[lone].astype(np.float32), values[lone].astype(np.float32), size=3, **style)
        value = "@value{0.0%}" if unit == "share" else f"@value{{0,0.[000]}} {unit}"
        plot.add_tools(HoverTool(renderers=curves, tooltips=f"$name: {value} at @at_s{{0.0}} s", limit=1))
        return plot

    def _track(self, height: int, **options: Any) -> figure:
        plot = self._plot(height, **options)
        bands: dict[str, Any] = {"fill_color": "colour", "fill_alpha": 0.11, "line_color": None}
        plot.vstrip(x0="start_s", x1="end_s", source=self._windows, **bands)
        plot.xaxis[0].formatter = PrintfTickFormatter(format="%f s")
        plot.xaxis[0].major_label_policy = NoOverlap(min_distance=14)
        plot.add_tools(BoxZoomTool(dimensions="width"))
        return plot

    def _plot(self, height: int, **options: Any) -> figure:
        plot = look.blank_plot(height, x_range=self._range, min_border_left=self._margin_px, **options)
        plot.xgrid[0].visible = False
        return plot


def _bins(series: Series, scale: look.TimeScale) -> ColumnDataSource:
    """Empty bins are left out, so that a sparse workload still has a line; failed ones break it."""
    filled = np.flatnonzero(series.count)
    return ColumnDataSource(
        data={
            "at_s": np.array(series.at_s)[filled] + series.bin_s / 2,
            "p50_ms": np.array([scale.place(ms) for ms in series.p50_ms], np.float32)[filled],
            "worst_ms": np.array([scale.place(ms) for ms in series.worst_ms], np.float32)[filled],
            "count": np.array(series.count, np.int32)[filled],
            "failed": np.array(series.failed, np.int32)[filled],
        }
    )


def _failures(series: Series) -> ColumnDataSource:
    failing = np.flatnonzero(series.failed)
    return ColumnDataSource(
        data={
            "at_s": np.array(series.at_s)[failing] + series.bin_s / 2,
            "count": np.array(series.count, np.int32)[failing],
            "failed": np.array(series.failed, np.int32)[failing],
        }
    )


def _round_ticks(low: float, high: float) -> list[float]:
    """Two to four of them."""
    decade = 10.0 ** math.floor(math.log10((high - low) / 3))
    step = next(each * decade for each in (1, 2, 5, 10) if each * decade >= (high - low) / 3)
    return [count * step for count in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def _tick_label(value: float, unit: str) -> str:
    """Short enough for the margin that all the plots share. The plot's title has any longer unit."""
    if value and not 1e-4 <= abs(value) < 1e7 and not unit.startswith("bytes"):
        return f"{value:.2g}"
    return wording.quantity(value, "" if unit == "requests" else unit) if value else "0"
