"""Latency over time, under one named lane for each fault. All such plots of a page zoom together."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from bokeh.models import (
    BoxZoomTool,
    ColumnDataSource,
    HoverTool,
    NoOverlap,
    PanTool,
    PrintfTickFormatter,
    Range1d,
    ResetTool,
    ZoomInTool,
    ZoomOutTool,
)
from bokeh.plotting import figure

from tailfault.analysis.results import Series
from tailfault.records import CONTROL
from tailfault.reports import wording
from tailfault.reports.plots import look
from tailfault.store.model import Manifest

LANE_PX = 17


class TimeAxis:
    """The run's clock and its fault windows. Further plots, such as telemetry, can hang from it."""

    def __init__(self, run: Manifest, end_s: float, pens: Mapping[str, look.Pen]) -> None:
        windows = [window for window in run.windows if window.condition != CONTROL and window.start_s < end_s]
        switched_on = {window.condition for window in windows}
        self.lanes = [name for name in pens if name in switched_on]
        self._range = Range1d(start=0, end=end_s, bounds=(0, end_s))
        self._windows = ColumnDataSource(
            data={
                "start_s": [window.start_s for window in windows],
                "end_s": [window.end_s for window in windows],
                "lane": [self.lanes.index(window.condition) for window in windows],
                "name": [wording.printable(window.condition) for window in windows],
                "colour": [pens[window.condition].colour for window in windows],
            }
        )
        longest = max((len(look.shortened(name)) for name in self.lanes), default=0)
        self._margin_px = max(64, 14 + 7 * longest)

    def lanes_plot(self) -> figure:
        rows = Range1d(start=len(self.lanes) - 0.5, end=-0.5)
        plot = self._plot(LANE_PX * len(self.lanes) + 10, y_range=rows)
        bars = plot.hbar(
            y="lane", left="start_s", right="end_s", height=0.62, color="colour", source=self._windows
        )
        look.label_axis(plot, 1, {lane: look.shortened(name) for lane, name in enumerate(self.lanes)})
        plot.xaxis[0].visible = False
        plot.add_tools(HoverTool(renderers=[bars], tooltips="@name: @start_s{0.0[0]} s to @end_s{0.0[0]} s"))
        return plot

    def series_plot(self, series: Series) -> figure:
        scale = look.TimeScale.around([*series.p50_ms, *series.worst_ms], any(series.failed))
        plot = self._plot(250, y_axis_type="log", y_range=scale.range())
        plot.vstrip(
            x0="start_s",
            x1="end_s",
            fill_color="colour",
            fill_alpha=0.13,
            line_color=None,
            source=self._windows,
        )
        look.label_axis(plot, 1, scale.labels())
        plot.xaxis[0].formatter = PrintfTickFormatter(format="%f s")
        plot.xaxis[0].major_label_policy = NoOverlap(min_distance=14)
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
        _make_zoomable(plot)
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


def _make_zoomable(plot: figure) -> None:
    box = BoxZoomTool(dimensions="width")
    steps = ZoomInTool(dimensions="width", factor=0.5), ZoomOutTool(dimensions="width", factor=0.5)
    plot.add_tools(box, PanTool(dimensions="width"), *steps, ResetTool())
    plot.toolbar.update(logo=None, active_drag=box)
    plot.toolbar_location = "below"
