"""Plots of the tail: each condition's time against percentile, and the fault-free tail through the run.

The axis of percentiles gives every further nine the same width.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from bokeh.models import ColumnDataSource, HoverTool, Line, Plot, PrintfTickFormatter, Range1d
from bokeh.models.renderers.renderer import DataRenderer

from tailfault import wording
from tailfault.analysis.model.findings import Stability
from tailfault.analysis.model.measurements import TailCurve
from tailfault.records import CONTROL
from tailfault.reports import cells
from tailfault.reports.plots import look
from tailfault.store.model import Objective

FIRST, LAST = 50, 99.9
MOST_POINTS = 500


def tail_plot(curves: Sequence[TailCurve], limits: Sequence[Objective], pens: Mapping[str, look.Pen]) -> Plot:
    times_ms = [ms for curve in curves for _, ms in _points(curve)]
    times_ms += [objective.limit for objective in limits]
    scale = look.TimeScale.around(times_ms, any(_fails_from(curve) is not None for curve in curves))
    across = Range1d(start=_rarity(FIRST) / 1.1, end=_rarity(LAST) * 1.1)
    plot = look.blank_plot(300, across, scale.range(), log_x=True, log_y=True)
    look.label_axis(plot, 0, {_rarity(at): f"p{at:g}" for at in (FIRST, 90, 99, LAST)})
    look.label_axis(plot, 1, scale.labels())
    control_last = sorted(curves, key=lambda curve: curve.condition == CONTROL)
    hoverable = [_draw_curve(plot, curve, scale, pens) for curve in control_last]
    hoverable += [_draw_limit(plot, objective, scale) for objective in limits]
    plot.add_tools(HoverTool(renderers=hoverable, tooltips="@caption", line_policy="nearest", limit=1))
    return plot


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


def is_drawable(curve: TailCurve) -> bool:
    return bool(_points(curve)) or _fails_from(curve) is not None


def _draw_curve(
    plot: Plot, curve: TailCurve, scale: look.TimeScale, pens: Mapping[str, look.Pen]
) -> DataRenderer:
    pen = pens[curve.condition]
    name = wording.printable(curve.condition)
    points = [(at, scale.place(ms), wording.duration(ms)) for at, ms in _points(curve)]
    ends = points[-1:]
    if (fails_from := _fails_from(curve)) is not None:
        ends = [(fails_from, scale.failed_ms, wording.FAILED)]
        points += [*ends, (LAST, scale.failed_ms, wording.FAILED)]
    source = ColumnDataSource(
        data={
            "rarity": [_rarity(at) for at, _, _ in points],
            "ms": [ms for _, ms, _ in points],
            "caption": [f"{name}: p{at:.4g} {written}" for at, _, written in points],
        }
    )
    # The page's legend finds a condition's marks by this name.
    marks_name = f"condition-{list(pens).index(curve.condition)}"
    marker, size = ("circle", 5) if fails_from is None else ("x", 9)
    end = look.marks(pen.colour, x=_rarity(ends[0][0]), y=ends[0][1], marker=marker, size=size, line_width=2)
    plot.add_glyph(end, name=marks_name)
    width = 3 if curve.condition == CONTROL else 2
    line = Line(x="rarity", y="ms", line_color=pen.colour, line_width=width, line_dash=list(pen.dash))
    return plot.add_glyph(source, line, name=marks_name)


def _draw_limit(plot: Plot, objective: Objective, scale: look.TimeScale) -> DataRenderer:
    source = ColumnDataSource(
        data={
            "rarity": [_rarity(objective.percentile or FIRST)],
            "ms": [scale.place(objective.limit)],
            "caption": [f"SLO: {cells.measured(objective)} at most {cells.limit(objective)}"],
        }
    )
    diamond = look.marks(look.INK, x="rarity", y="ms", marker="diamond", size=14, fill_alpha=0, line_width=2)
    return plot.add_glyph(source, diamond)


def _points(curve: TailCurve) -> list[tuple[float, float]]:
    return [(at, ms) for at, ms in zip(curve.percentiles, curve.ms, strict=True) if FIRST <= at <= LAST]


def _fails_from(curve: TailCurve) -> float | None:
    if curve.censored_from is None or curve.censored_from > LAST:
        return None
    return max(curve.censored_from, FIRST)


def _rarity(percentile: float) -> float:
    """One request in so many is slower."""
    return round(100 / (100 - percentile), 6)
