"""Each fault's effect and interval, for one workload, on a ratio scale that holds +10% and +3,000% alike."""

import math
from collections.abc import Sequence

from bokeh.models import ColumnDataSource, HoverTool, PlainText, Range1d
from bokeh.models.annotations.labels import Label
from bokeh.plotting import figure

from tailfault.reports import wording
from tailfault.reports.plots import look
from tailfault.reports.rows import FaultRow

ROW_PX = 46
SMALLEST_RATIO = 0.01

_COLOURS = {
    "blamed": look.VERMILION,
    "coincided": look.VERMILION,
    "cleared": look.GREEN,
    "inconclusive": look.AMBER,
}
_TICK_CHOICES = (
    (0.5, 0.75, 1, 1.25, 1.5, 2),
    (0.25, 0.5, 1, 2, 4, 8),
    (0.1, 0.25, 1, 3, 11, 31),
    (0.01, 0.1, 1, 11, 101, 1001),
    (0.01, 1, 101, 10_001, 1_000_001),
)


def effect_bounds(rows: Sequence[FaultRow]) -> tuple[float, float]:
    """The ratios that a page's effect plots span; they share them, to be compared by eye."""
    effects = [each for row in rows for each in (row.result.effect, *(row.result.interval or ()))]
    ratios = [0.8, 1.4, *(_ratio(effect) for effect in effects if effect is not None)]
    margin = math.pow(max(ratios) / min(ratios), 0.06)
    return min(ratios) / margin, max(ratios) * margin


def effect_plot(rows: Sequence[FaultRow], bounds: tuple[float, float]) -> figure:
    low, high = bounds
    down = Range1d(start=len(rows) - 0.6, end=-0.7)
    across = Range1d(start=low, end=high)
    plot = look.blank_plot(ROW_PX * len(rows) + 36, x_axis_type="log", x_range=across, y_range=down)
    ticks = next((choice for choice in _TICK_CHOICES if high <= choice[-1] * 1.3), _TICK_CHOICES[-1])
    look.label_axis(plot, 0, {ratio: wording.change(ratio - 1) for ratio in ticks if low <= ratio <= high})
    plot.yaxis[0].visible = plot.ygrid[0].visible = False
    plot.vspan(x=1, line_color=look.INK, line_alpha=0.7)
    for position, row in enumerate(rows):
        _caption(plot, position, row)
        _draw_effect(plot, position, row, bounds)
    return plot


def _caption(plot: figure, position: int, row: FaultRow) -> None:
    text = f"{look.shortened(row.result.fault, 24)}: {row.verdict}, {row.figures.effect}"
    caption = Label(x=2, x_units="screen", y=position, y_offset=10, text=PlainText(text=text))
    caption.update(text_color=look.INK, text_font=look.FONT, text_font_size="12px")
    plot.add_layout(caption)


def _draw_effect(plot: figure, position: int, row: FaultRow, bounds: tuple[float, float]) -> None:
    result = row.result
    if result.effect is None or result.endpoint == "failed":
        return
    colour = _COLOURS.get(result.verdict, look.INK)
    if result.interval is not None:
        ends = [
            edge if end is None else _ratio(end) for end, edge in zip(result.interval, bounds, strict=True)
        ]
        dash = "dotted" if None in result.interval else "solid"
        plot.line(ends, [position, position], color=colour, line_width=3, line_alpha=0.6, line_dash=dash)
    caption = f"{row.figures.endpoint}: {row.figures.effect}; {row.figures.interval or 'no interval'}"
    source = ColumnDataSource(data={"ratio": [_ratio(result.effect)], "caption": [caption]})
    marker, size, angle = ("triangle", 13, -math.pi / 2) if result.lower_bound else ("circle", 9, 0)
    point = plot.scatter(
        "ratio", position, source=source, marker=marker, size=size, angle=angle, color=colour
    )
    plot.add_tools(HoverTool(renderers=[point], tooltips="@caption"))


def _ratio(effect: float) -> float:
    return max(1 + effect, SMALLEST_RATIO)
