"""What every page of ours shares: one offline file that holds its styles, its plots and Bokeh's script.

A page's template extends `frame.html.j2`, and puts each `Panel` in place with the `plot` macro.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

from bokeh.core.json_encoder import serialize_json
from bokeh.document import Document
from bokeh.models import Plot
from bokeh.resources import Resources
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from tailfault import wording
from tailfault.installation import shipped_folder


@dataclass(frozen=True)
class Panel:
    """A place on the page for one plot."""

    root: str
    height_px: int


class Frame:
    def __init__(self) -> None:
        self._plots: list[Plot] = []

    def hang(self, plot: Plot) -> Panel:
        """Every panel must appear on the page exactly once."""
        self._plots.append(plot)
        return Panel(plot.id, plot.height or 0)

    def render(self, template: str, **context: Any) -> str:
        scripts = Resources(mode="inline", components=["bokeh"]).js_raw if self._plots else []
        page = _templates().get_template(template)
        return page.render(
            plots_json=self._plots_json(), bokeh_scripts=list(map(Markup, scripts)), say=wording, **context
        )

    def _plots_json(self) -> Markup:
        """JSON that cannot end its script element or open a comment in it."""
        document = Document()
        with document.models.freeze():  # or each new root walks the models of all the earlier ones
            for plot in self._plots:
                document.add_root(plot)
        return Markup(serialize_json(document.to_json(deferred=False), pretty=False).replace("<", "\\u003c"))


@cache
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
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return wording.printable(wording.clipped(value)) if is_text else value
