"""The tail of each fault-free stretch, from the run's start to its end."""

import math

import numpy as np
from bokeh.models import HoverTool, Line, Plot, PrintfTickFormatter

from tailfault.analysis.model.findings import Stability
from tailfault.reports.plots import look

MOST_POINTS = 500


def stability_plot(stability: Stability) -> Plot:
    """Past `MOST_POINTS`, neighbouring stretches are drawn as their worst."""
    step = math.ceil(len(stability.ms) / MOST_POINTS)
    starts = np.arange(0, len(stability.ms), step)
    at_s = np.array(stability.at_s)[starts]
    worst_ms = np.maximum.reduceat([math.inf if ms is None else ms for ms in stability.ms], starts)
    failed = np.isinf(worst_ms)
    scale = look.TimeScale.around(worst_ms[~failed], bool(failed.any()))
    plot = look.blank_plot(180, y_range=scale.range(), log_y=True)
    look.label_axis(plot, 1, scale.labels(most=5))
    plot.xaxis[0].formatter = PrintfTickFormatter(format="%f s")
    plot.xgrid[0].visible = False
    source = look.columns(at_s=at_s, ms=np.where(failed, np.nan, worst_ms.clip(scale.low_ms)))
    plot.add_glyph(source, Line(x="at_s", y="ms", line_color=look.BLUE, line_width=1.5))
    points = plot.add_glyph(source, look.marks(look.BLUE, x="at_s", y="ms", size=6 if len(at_s) < 60 else 3))
    crosses = look.marks(look.VERMILION, x="at_s", y=scale.failed_ms, marker="x", size=8, line_width=2)
    plot.add_glyph(look.columns(at_s=at_s[failed]), crosses)
    plot.add_tools(HoverTool(renderers=[points], tooltips="@ms{0,0.0} ms at @at_s{0.0} s", limit=1))
    return plot
