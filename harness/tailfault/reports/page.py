"""report.html: one file that opens offline, with its styles, its data and Bokeh's script inside it."""

from typing import Any

from bokeh.resources import Resources
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from tailfault.analysis.results import Analysis
from tailfault.reports import rows, wording
from tailfault.reports.camera_rows import fleets
from tailfault.reports.deliveries import confirmations
from tailfault.reports.plots.gallery import Gallery
from tailfault.reports.stage_rows import pipeline_rows
from tailfault.shipped import shipped_folder

MOST_CAMERAS = 10


def report_html(analysis: Analysis) -> str:
    summary = analysis.summary
    gallery = Gallery(analysis)
    template = _templates().get_template("report.html.j2")
    return template.render(
        summary=summary,
        run=summary.run,
        simulated=rows.is_simulated(summary),
        closed_loop=rows.is_closed_loop(summary),
        faults=rows.fault_rows(summary),
        slos=rows.slo_rows(summary),
        confirmations=confirmations(analysis),
        fleets=fleets(summary, MOST_CAMERAS),
        pipelines=pipeline_rows(summary),
        gallery=gallery,
        plots_json=_inside_script(gallery.to_json()),
        bokeh_scripts=[Markup(script) for script in Resources(mode="inline", components=["bokeh"]).js_raw],
        say=wording,
        percentile_cell=rows.percentile_cell,
    )


def _templates() -> Environment:
    return Environment(
        loader=FileSystemLoader(shipped_folder("reports")),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_made_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _made_printable(value: Any) -> Any:
    return wording.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _inside_script(document: str) -> Markup:
    """JSON that cannot end its script element or open a comment in it."""
    return Markup(document.replace("<", "\\u003c"))
