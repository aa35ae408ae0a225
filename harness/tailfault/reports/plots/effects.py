"""Effects and their intervals, for one workload, on a ratio scale that holds +10% and +3,000% alike."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bokeh.models import ColumnDataSource, HoverTool, Range1d
from bokeh.plotting import figure

from tailfault.reports import wording
from tailfault.reports.comparison_rows import ComparisonRow
from tailfault.reports.plots import look
from tailfault.reports.rows import FaultRow

ROW_PX = 42
SMALLEST_RATIO = 0.01

_COLOURS = {
    "blamed": look.VERMILION,
    "coincided": look.VERMILION,
    "worse": look.VERMILION,
    "cleared": look.GREEN,
    "better": look.GREEN,
    "inconclusive": look.AMBER,
}
_ROUND_RATIOS = (
    1,
    11,
    101,
    1001,
    10_001,
    2,
    3,
    6,
    31,
    51,
    0.5,
    0.1,
    0.25,
    0.02,
    1.5,
    1.25,
    0.75,
    0.8,
    1.1,
    0.9,
)
"""Candidates for the axis's ticks, the roundest first."""


@dataclass(frozen=True)
class Bar:
    name: str
    verdict: str
    effect: float | None
    interval: tuple[float | None, float | None] | None
    bound: str | None
    """"lower" or "upper", if the effect is only that."""
    caption: str


def fault_bar(row: FaultRow) -> Bar:
    result, figures = row.result, row.figures
    ruling = row.verdict if result.endpoint != "failed" else f"{row.verdict}: failures"
    caption = f"{figures.endpoint}: {figures.effect}; {figures.interval or 'no interval'}"
    name, bound = f"{wording.shortened(result.fault)}\n{ruling}", "lower" if result.lower_bound else None
    effect = None if result.endpoint == "failed" else result.effect
    return Bar(name, result.verdict, effect, result.interval, bound, caption)


def comparison_bar(row: ComparisonRow) -> Bar:
    result = row.result
    ruling = row.verdict if result.endpoint != "failed" else f"{row.verdict}: failures"
    name = f"{wording.shortened(result.candidate, 14)}, {wording.shortened(row.under, 14)}\n{ruling}"
    caption = f"{row.endpoint}: {row.effect}; {row.interval or 'no interval'}"
    return Bar(name, result.verdict, result.effect, result.interval, result.bound, caption)


def effect_bounds(rows: Sequence[Bar]) -> tuple[float, float]:
    """The ratios that a page's effect plots span; they share them, to be compared by eye."""
    effects = [each for row in rows for each in (row.effect, *(row.interval or ()))]
    ratios = [0.8, 1.4, *(_ratio(effect) for effect in effects if effect is not None)]
    margin = math.pow(max(ratios) / min(ratios), 0.06)
    return min(ratios) / margin, max(ratios) * margin


def effect_plot(rows: Sequence[Bar], bounds: tuple[float, float]) -> figure:
    down = Range1d(start=len(rows) - 0.5, end=-0.5)
    across = Range1d(start=bounds[0], end=bounds[1])
    plot = look.blank_plot(ROW_PX * len(rows) + 36, x_axis_type="log", x_range=across, y_range=down)
    look.label_axis(plot, 0, {ratio: wording.change(ratio - 1) for ratio in _ticks(*bounds)})
    look.label_axis(plot, 1, {position: row.name for position, row in enumerate(rows)})
    plot.yaxis[0].major_label_text_line_height = 1
    plot.ygrid[0].visible = False
    plot.vspan(x=1, line_color=look.INK, line_alpha=0.7)
    for position, row in enumerate(rows):
        _draw_effect(plot, position, row, bounds)
    return plot


def _ticks(low: float, high: float) -> list[float]:
    """Far enough apart for a phone."""
    room = math.log(high / low) / 4.5
    ticks: list[float] = []
    for ratio in _ROUND_RATIOS:
        if low <= ratio <= high and all(abs(math.log(ratio / tick)) >= room for tick in ticks):
            ticks.append(ratio)
    return sorted(ticks)


def _draw_effect(plot: figure, position: int, result: Bar, bounds: tuple[float, float]) -> None:
    if result.effect is None:
        return
    colour = _COLOURS.get(result.verdict, look.INK)
    plot.line([1, _ratio(result.effect)], [position, position], color=colour, line_width=16, line_alpha=0.16)
    if result.interval is not None:
        ends = [
            edge if end is None else _ratio(end) for end, edge in zip(result.interval, bounds, strict=True)
        ]
        dash = "dotted" if None in result.interval else "solid"
        plot.line(ends, [position, position], color=colour, line_width=3, line_dash=dash)
    source = ColumnDataSource(data={"ratio": [_ratio(result.effect)], "caption": [result.caption]})
    turn = -math.pi / 2 if result.bound == "lower" else math.pi / 2
    marker, size, angle = ("triangle", 13, turn) if result.bound else ("circle", 9, 0)
    point = plot.scatter(
        "ratio", position, source=source, marker=marker, size=size, angle=angle, color=colour
    )
    plot.add_tools(HoverTool(renderers=[point], tooltips="@caption"))


def _ratio(effect: float) -> float:
    return max(1 + effect, SMALLEST_RATIO)
