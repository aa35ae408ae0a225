"""Where the slowest 1% spent their time: a bar for each condition, split into the phases of a request."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from bokeh.models import ColumnDataSource, HBar, HoverTool, Plot, Range1d, Text

from tailfault import wording
from tailfault.analysis.model.findings import SlowestRequests
from tailfault.reports.plots import look

ROW_PX = 36
PHASES = {
    "send_lag_ms": ("send lag", "#6b7380"),
    "connect_ms": ("connect", "#a8497f"),
    "upload_ms": ("upload", "#0b6aad"),
    "wait_ms": ("wait", "#b85000"),
    "receive_ms": ("receive", "#007a5a"),
}
"""In the order in which they happen. The tones are dark enough to carry white names."""

_LETTERING: dict[str, Any] = {
    "text_align": "center",
    "text_baseline": "middle",
    "text_color": "white",
    "text_font": {"value": look.FONT},
    "text_font_size": "11px",
}


def phase_plot(rows: Sequence[SlowestRequests]) -> Plot:
    """Bars are of one length, or a timeout's would leave nothing to see of the others."""
    down = Range1d(start=len(rows) - 0.5, end=-0.5)
    plot = look.blank_plot(ROW_PX * len(rows) + 32, Range1d(start=0, end=1), down)
    look.label_axis(plot, 0, {part: wording.percent(part, 3) for part in (0, 0.25, 0.5, 0.75, 1)})
    names = (f"{wording.shortened(row.condition)}\n{wording.duration(row.slowest.total_ms)}" for row in rows)
    look.label_axis(plot, 1, dict(enumerate(names)))
    plot.yaxis[0].major_label_text_line_height = 1
    plot.ygrid[0].visible = False
    source = ColumnDataSource(data=_pieces(rows))
    bar = HBar(y="row", left="left", right="right", height=0.68, fill_color="colour", line_color="white")
    bars = plot.add_glyph(source, bar)
    plot.add_glyph(source, Text(x="middle", y="row", text="label", **_LETTERING))
    plot.add_tools(HoverTool(renderers=[bars], tooltips="@caption"))
    return plot


def _pieces(rows: Sequence[SlowestRequests]) -> dict[str, Any]:
    columns = defaultdict(list)
    for position, row in enumerate(rows):
        left = 0.0
        for field, (name, colour) in PHASES.items():
            ms = getattr(row.slowest, field)
            part = ms / row.slowest.total_ms
            if part < 0.003:
                continue
            caption = f"{name} {wording.duration(ms)}"
            label = caption if part > 0.4 else name if part > 0.03 * len(name) else ""
            piece = {"row": position, "left": left, "middle": left + part / 2, "right": left + part}
            for column, value in (piece | {"colour": colour, "caption": caption, "label": label}).items():
                columns[column].append(value)
            left += part
    return dict(columns)
