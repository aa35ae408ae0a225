"""gate.html: each metric from run to run, against this run's limit."""

import math
from collections.abc import Sequence

from bokeh.models import ColumnDataSource, HoverTool, Line, Plot, Range1d

from tailfault import __version__, wording
from tailfault.features.gate import report
from tailfault.features.gate.checks import Check
from tailfault.features.gate.decision import Gated
from tailfault.features.gate.entries import Entry
from tailfault.reports.allowance import Allowance
from tailfault.reports.frame import Frame
from tailfault.reports.plots import look

MOST_RUNS = 60
MOST_PLOTS = 18


def trend_html(gated: Gated) -> str:
    decision, frame, allowance = gated.decision, Frame(), Allowance()
    runs = sorted([*gated.earlier[1 - MOST_RUNS :], gated.entry], key=lambda entry: entry.place)
    moving = (check for check in decision.checks if _ever_above_zero(check, runs))
    plotted = allowance.take("trends", moving, MOST_PLOTS, "plots", "gate.csv")
    return frame.render(
        "gate.html.j2",
        decision=decision,
        rows=report,
        allowance=allowance,
        runs=runs,
        checks=allowance.take("metrics", decision.checks, 300, "metrics", "gate.csv"),
        trends=[(frame.hang(_plot(check, runs, decision.id)), check) for check in plotted],
        version=__version__,
    )


def _ever_above_zero(check: Check, runs: Sequence[Entry]) -> bool:
    return any(reading.value for run in runs if (reading := run.by_metric.get(check.metric)))


def _plot(check: Check, runs: Sequence[Entry], own_id: str) -> Plot:
    shown = [
        (x, run, run.by_metric[check.metric]) for x, run in enumerate(runs) if check.metric in run.by_metric
    ]
    real = [reading.value for _, _, reading in shown if not reading.censored]
    write = report.figure_writer(check)
    x_range = Range1d(start=-0.8, end=len(runs) - 0.2)
    if check.metric.endpoint == "failed":
        top = 1.15 * max([*real, check.limit or 0])
        plot = look.blank_plot(190, x_range, Range1d(start=-top / 20, end=top))
        step = float(f"{top / 4:.1g}")
        look.label_axis(plot, 1, {step * tick: write(step * tick) for tick in range(math.ceil(top / step))})
        heights = real
    else:
        scale = look.TimeScale.around([*real, check.limit], with_failures=len(real) < len(shown))
        plot = look.blank_plot(190, x_range, scale.range(), log_y=True)
        look.label_axis(plot, 1, scale.labels(most=6))
        heights = [scale.failed_ms if each.censored else scale.place(each.value) for _, _, each in shown]
    dated = range(len(runs) - 1, -1, -math.ceil(len(runs) / 5))
    look.label_axis(plot, 0, {x: _day(runs[x], x) for x in dated})
    plot.xgrid[0].visible = False
    for level, colour, dash in ((check.usual, look.INK, "dotted"), (check.limit, look.VERMILION, "dashed")):
        if level is not None:
            rule = Line(x="x", y=level, line_color=colour, line_dash=dash, line_width=1.5)
            plot.add_glyph(look.columns(x=[-1, len(runs)]), rule)
    kept = [(x, height) for (x, run, _), height in zip(shown, heights, strict=True) if run.accepted]
    trend = look.columns(x=[x for x, _ in kept], y=[height for _, height in kept])
    plot.add_glyph(trend, Line(x="x", y="y", line_color=look.BLUE, line_alpha=0.5))
    source = ColumnDataSource(
        data={
            "x": [x for x, _, _ in shown],
            "y": heights,
            "marker": ["circle" if run.accepted else "triangle" for _, run, _ in shown],
            "colour": [look.BLUE if run.accepted else look.VERMILION for _, run, _ in shown],
            "size": [12 if run.id == own_id else 6 for _, run, _ in shown],
            "about": [
                f"{wording.FAILED if reading.censored else write(reading.value)}, "
                f"{_day(run, x)}, {wording.words(run.ruling.outcome)}"
                for x, run, reading in shown
            ],
        }
    )
    points = plot.add_glyph(source, look.marks("colour", x="x", y="y", marker="marker", size="size"))
    plot.add_tools(HoverTool(renderers=[points], tooltips="@about", limit=1))
    return plot


def _day(run: Entry, place: int) -> str:
    return f"{run.started.day} {run.started:%b}" if run.started else f"run {place + 1}"
