"""The recorded latency laid over the reproduced one: through the run, and as tails."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from bokeh.models import HoverTool, Line, Plot, PrintfTickFormatter

from tailfault.analysis.model.measurements import MetricSeries
from tailfault.analysis.model.summary import Analysis
from tailfault.analysis.replay import RECORDED, REPRODUCED
from tailfault.reports.frame import Frame, Panel
from tailfault.reports.plots import look, tails

PENS = {RECORDED: look.Pen(look.INK, (6, 3)), REPRODUCED: look.Pen(look.BLUE, ())}
_FAILURE_MARKS = {RECORDED: "circle", REPRODUCED: "x"}


@dataclass(frozen=True)
class ReplayPanels:
    over_time: Panel
    tails: Panel


def replay_panels(analysis: Analysis, frame: Frame) -> ReplayPanels | None:
    if not any(any(series.count) for series in analysis.replay_series):
        return None
    curves = [curve for curve in reversed(analysis.replay_tails) if tails.is_drawable(curve)]
    tail_plot = tails.tail_plot(curves, [], PENS)
    # The switches of the page's other tails find their marks by name.
    for renderer in tail_plot.renderers:
        renderer.name = None
    return ReplayPanels(frame.hang(_over_time(analysis.replay_series)), frame.hang(tail_plot))


def _over_time(sides: Sequence[MetricSeries]) -> Plot:
    times_ms = [ms for series in sides for ms in (*series.p50_ms, *series.worst_ms)]
    scale = look.TimeScale.around(times_ms, any(any(series.failed) for series in sides))
    plot = look.blank_plot(300, y_range=scale.range(), log_y=True)
    look.label_axis(plot, 1, scale.labels())
    plot.xaxis[0].formatter = PrintfTickFormatter(format="%f s")
    plot.xgrid[0].visible = False
    lines = []
    for (side, pen), series in reversed(list(zip(PENS.items(), sides, strict=True))):
        filled = np.array(series.count) > 0
        at_s = np.array(series.at_s)[filled] + series.bin_s / 2
        median, worst = (
            np.array([scale.place(ms) for ms in each])[filled] for each in (series.p50_ms, series.worst_ms)
        )
        source = look.columns(at_s=at_s, ms=median, worst=worst)
        dots = look.marks(pen.colour, x="at_s", y="worst", size=3, fill_alpha=0.45, line_alpha=0.45)
        plot.add_glyph(source, dots)
        line = Line(x="at_s", y="ms", line_color=pen.colour, line_width=2, line_dash=list(pen.dash))
        lines.append(plot.add_glyph(source, line, name=side))
        failures = look.marks(
            pen.colour,
            x="at_s",
            y=scale.failed_ms,
            marker=_FAILURE_MARKS[side],
            size=8,
            fill_alpha=0,
            line_width=2,
        )
        plot.add_glyph(look.columns(at_s=at_s[np.array(series.failed)[filled] > 0]), failures)
    plot.add_tools(HoverTool(renderers=list(lines), tooltips="$name: @ms{0,0.0} ms at @at_s{0.0} s", limit=1))
    return plot
