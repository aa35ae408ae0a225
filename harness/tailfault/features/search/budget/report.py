"""A budget as people and scripts read it: lines for a terminal, budget.json, budget.md and budget.html."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from bokeh.models import ColumnDataSource, HoverTool, HSpan, Line, Plot, Range1d, Segment, VSpan, VStrip
from rich.console import Console

from tailfault import wording
from tailfault.features.search.budget.evidence import limit_in_words
from tailfault.features.search.budget.results import (
    Budget,
    CandidateResult,
    Curve,
    Edges,
    Point,
    Setting,
    amount,
    level_in_words,
)
from tailfault.features.search.budget.variables import VARIABLE_KINDS
from tailfault.reports import cells
from tailfault.reports.document import (
    BlankLine,
    Block,
    Bullets,
    Heading,
    Paragraph,
    Section,
    Styled,
    Table,
)
from tailfault.reports.frame import Frame
from tailfault.reports.plots import look
from tailfault.reports.printing import print_document
from tailfault.reports.saving import json_text, save
from tailfault.reports.tables import markdown
from tailfault.wording import counted, percent

SUMMARY = "budget.json"
MARKDOWN = "budget.md"
PAGE = "budget.html"
MOST_PLOTS = 24

_TITLES = ("Level", "Ruling", "Measured", "95% interval", "Requests", "Over the limit", "Windows", "Void")
_MARKS = {
    "holds": ("circle", look.GREEN),
    "breaks": ("triangle", look.VERMILION),
    "undecided": ("square", look.AMBER),
}
_ROUND_STEPS = ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 2, 5), (1,))
_MOST_TICKS = 8


def opening(setting: Setting) -> str:
    mildest, harshest = amount(setting.unit, setting.mildest), level_in_words(setting, setting.harshest)
    return f"The range is {mildest} to {harshest}. {setting.applied}"


def print_budget(console: Console, budget: Budget) -> None:
    document: list[Block] = [
        BlankLine(),
        Paragraph(Styled(f"{budget.verdict.upper()}: {budget.overall.sentence}", budget.verdict, "bold")),
        *(Paragraph(f"  {sentence}") for sentence in _answers(budget)),
        *(Paragraph(Styled(note, "warning")) for note in _notes(budget)),
        Paragraph(_effort(budget)),
    ]
    print_document(console, document, wrap=False)


def write_budget(folder: Path, budget: Budget) -> None:
    """The smallest come first, so that a disk that fills up still holds the result."""
    folder.mkdir(parents=True, exist_ok=True)
    save(folder / SUMMARY, json_text(budget))
    save(folder / MARKDOWN, markdown(_write_up(budget)))
    save(folder / PAGE, _budget_html(budget))


def _write_up(budget: Budget) -> Iterator[Block]:
    yield Heading((budget.name, f": {budget.setting.name} budget, {budget.verdict}"), level=1)
    yield Paragraph(budget.overall.sentence)
    yield Bullets(list(_answers(budget)))
    yield Paragraph(f"{opening(budget.setting)} {_effort(budget)}")
    yield Section("Notes", [Bullets(_notes(budget))])
    for curve in budget.curves:
        yield Section(limit_in_words(curve.objective), [Table(_TITLES, _rows(budget.setting, curve), 2)])


def _budget_html(budget: Budget) -> str:
    frame, setting = Frame(), budget.setting
    curves = []
    for place, curve in enumerate(budget.curves):
        edges = budget.workloads[curve.objective.workload]
        drawn = place < MOST_PLOTS and any(point.level and point.samples for point in curve.points)
        panel = frame.hang(_plot(setting, curve, edges, budget.candidate)) if drawn else None
        curves.append((limit_in_words(curve.objective), panel, _rows(setting, curve)))
    rounds = [(each, ", ".join(amount(setting.unit, at) for at in each.levels)) for each in budget.rounds]
    return frame.render(
        "budget.html.j2",
        budget=budget,
        answers=list(_answers(budget)),
        how=f"{opening(setting)} {_effort(budget)}",
        notes=_notes(budget),
        titles=_TITLES,
        curves=curves,
        rounds=rounds,
    )


def _answers(budget: Budget) -> Iterator[str]:
    if len(budget.workloads) > 1:
        yield from (f"{name}: {edges.sentence}" for name, edges in budget.workloads.items())
    if budget.candidate:
        yield budget.candidate.sentence


def _notes(budget: Budget) -> list[str]:
    return [*filter(None, [budget.reason]), *budget.notes]


def _effort(budget: Budget) -> str:
    took = f"{counted(len(budget.rounds), 'round')} took {budget.seconds:.0f} s, with seed {budget.seed}."
    if budget.overall.width is None:
        return took
    return (
        f"The bracket is {percent(budget.overall.width)} wide, of {percent(budget.precision)} asked. {took}"
    )


def _rows(setting: Setting, curve: Curve) -> list[list[str]]:
    return [
        [
            "no fault" if point.level is None else amount(setting.unit, point.level),
            point.ruling + ("" if point.confirmed or point.ruling == "undecided" else " (one round)"),
            *_figures(curve, point),
            *map(wording.count, (point.samples, point.over, point.windows, sum(point.void.values()))),
        ]
        for point in curve.points
    ]


def _figures(curve: Curve, point: Point) -> tuple[str, str]:
    value, low, high = (
        None if each is None else cells.judged(each, curve.objective)
        for each in (point.value, *point.interval)
    )
    absent = wording.FAILED if point.censored else wording.TOO_FEW if point.samples else wording.NO_DATA
    if low and high:
        return value or absent, f"{low} to {high}"
    return value or absent, f"at least {low}" if low else f"at most {high}" if high else ""


def _plot(setting: Setting, curve: Curve, edges: Edges, candidate: CandidateResult | None) -> Plot:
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
    plot.xaxis[0].axis_label = VARIABLE_KINDS[setting.name].axis_label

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
            "words": [_tooltip(setting, point) for point in points],
        }
    )
    plot.add_glyph(source, Line(x="level", y="height", line_color=look.INK, line_alpha=0.5))
    interval = Segment(x0="level", y0="low", x1="level", y1="high", line_color="colour", line_width=2)
    plot.add_glyph(source, interval)
    dot = look.marks("colour", x="level", y="height", marker="marker", size=9, fill_alpha="fill")
    dots = plot.add_glyph(source, dot)
    plot.add_tools(HoverTool(renderers=[dots], tooltips="@words", limit=1))


def _tooltip(setting: Setting, point: Point) -> str:
    level = amount(setting.unit, point.level or 0)
    return f"{level} {point.ruling}: {point.over:,} of {point.samples:,} over the limit"


def _ticks(low: float, high: float) -> list[float]:
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in _ROUND_STEPS:
        ticks = [at for decade in decades for step in steps if low <= (at := step * 10.0**decade) <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    return ticks
