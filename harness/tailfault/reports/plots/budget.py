"""One limit's figure against the setting, with its intervals, the limit's line and the bracket."""

import math
from collections.abc import Sequence

from bokeh.models import ColumnDataSource, HoverTool, HSpan, Line, Plot, Range1d, Segment, VSpan, VStrip

from tailfault.analysis.budget.results import Candidate, Curve, Edges, Point, Setting
from tailfault.analysis.budget.wording import amount
from tailfault.analysis.wording import percent
from tailfault.reports.plots import look

_MARKS = {
    "holds": ("circle", look.GREEN),
    "breaks": ("triangle", look.VERMILION),
    "undecided": ("square", look.AMBER),
}
_ROUND_STEPS = ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 2, 5), (1,))
_MOST_TICKS = 8


def budget_plot(setting: Setting, curve: Curve, edges: Edges, candidate: Candidate | None) -> Plot:
    """Harsher is always to the right. With too few samples for a figure, a mark stands at its least."""
    points = [point for point in curve.points if point.level and point.samples]
    levels = [point.level or 0.0 for point in points]
    low, high = min(levels) / 1.15, max(levels) * 1.15
    start, end = (low, high) if setting.harshest > setting.mildest else (high, low)
    limit = curve.objective.limit
    figures = [limit, *(each for point in points for each in (point.value, *point.interval))]
    scale = look.TimeScale.around(figures, any(point.censored for point in points))
    plot = look.blank_plot(320, Range1d(start=start, end=end), scale.range(), log_x=True, log_y=True)
    look.label_axis(plot, 0, {at: amount(setting.unit, at) for at in _ticks(low, high) or levels[:1]})
    shares = {at: percent(at) for at in _ticks(scale.low_ms, scale.high_ms)}
    look.label_axis(plot, 1, shares if curve.objective.percentile is None else scale.labels())
    plot.xaxis[0].axis_label = setting.noun.removeprefix("of ") if setting.unit != "x" else "times peak"

    if edges.holds_at and edges.breaks_at:
        left, right = sorted((edges.holds_at, edges.breaks_at))
        band = VStrip(
            x0=left, x1=right, fill_color=look.BLUE, fill_alpha=0.18, line_color=look.BLUE, line_alpha=0.18
        )
        plot.add_glyph(band)
    plot.add_glyph(HSpan(y=scale.place(limit), line_color=look.INK, line_dash=[7, 3]))
    if candidate:
        plot.add_glyph(VSpan(x=candidate.level, line_color=look.INK, line_dash=[2, 3]))
    _draw(plot, setting, points, scale)
    return plot


def _draw(plot: Plot, setting: Setting, points: Sequence[Point], scale: look.TimeScale) -> None:
    marks = [_MARKS[point.ruling] for point in points]
    heights = [
        scale.failed_ms
        if point.censored
        else scale.place(point.interval[0] if point.value is None else point.value)
        for point in points
    ]
    tops = [point.interval[1] or height for point, height in zip(points, heights, strict=True)]
    source = ColumnDataSource(
        data={
            "level": [point.level for point in points],
            "height": heights,
            "low": [scale.place(point.interval[0]) for point in points],
            "high": tops,
            "marker": [marker for marker, _ in marks],
            "colour": [colour for _, colour in marks],
            "fill": [float(point.value is not None or point.censored) for point in points],
            "words": [_in_words(setting, point) for point in points],
        }
    )
    plot.add_glyph(source, Line(x="level", y="height", line_color=look.INK, line_alpha=0.5))
    interval = Segment(x0="level", y0="low", x1="level", y1="high", line_color="colour", line_width=2)
    plot.add_glyph(source, interval)
    dot = look.marks("colour", x="level", y="height", marker="marker", size=9, fill_alpha="fill")
    dots = plot.add_glyph(source, dot)
    plot.add_tools(HoverTool(renderers=[dots], tooltips="@words", limit=1))


def _in_words(setting: Setting, point: Point) -> str:
    level = amount(setting.unit, point.level or 0)
    return f"{level} {point.ruling}: {point.over:,} of {point.samples:,} over the limit"


def _ticks(low: float, high: float) -> list[float]:
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in _ROUND_STEPS:
        ticks = [at for decade in decades for step in steps if low <= (at := step * 10.0**decade) <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    return ticks
