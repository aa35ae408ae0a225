"""Which plots a run gets, and the one Bokeh document that carries them all to the page."""

from collections import defaultdict
from dataclasses import dataclass

from bokeh.core.json_encoder import serialize_json
from bokeh.document import Document
from bokeh.plotting import figure

from tailfault.analysis.results import Analysis, TailCurve
from tailfault.reports import rows
from tailfault.reports.plots import effects, look, tails
from tailfault.reports.plots.timeline import TimeAxis


@dataclass(frozen=True)
class Panel:
    """A place on the page for one plot."""

    root: str
    height_px: int
    workload: str
    metric: str | None


class Gallery:
    """A plot with nothing to show is left out; the page says so in words."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._plots: list[figure] = []
        self.pens = look.pens(analysis.summary.run, (curve.condition for curve in analysis.tails))
        self.tail_conditions = {curve.condition for curve in analysis.tails if tails.is_drawable(curve)}
        self.bin_s = {series.workload: series.bin_s for series in analysis.series}
        self.effects = self._effects()
        self.timelines = self._timelines()
        """By workload: the faults' lanes, which have no metric, and then a panel a metric."""
        self.tails = self._tails()

    def to_json(self) -> str:
        document = Document()
        with document.models.freeze():  # or each new root walks the models of all the earlier ones
            for plot in self._plots:
                document.add_root(plot)
        return serialize_json(document.to_json(deferred=False), pretty=False)

    def _effects(self) -> list[Panel]:
        ranked = rows.fault_rows(self._analysis.summary)
        bounds = effects.effect_bounds(ranked)
        panels = []
        for workload in self._analysis.summary.workloads:
            own = [row for row in ranked if row.result.workload == workload]
            if any(row.result.effect is not None for row in own):
                panels.append(self._hang(effects.effect_plot(own, bounds), workload))
        return panels

    def _timelines(self) -> dict[str, list[Panel]]:
        filled = [series for series in self._analysis.series if any(series.count)]
        if not filled:
            return {}
        end_s = max(series.at_s[-1] + series.bin_s for series in filled)
        axis = TimeAxis(self._analysis.summary.run, end_s, self.pens)
        panels: dict[str, list[Panel]] = {}
        for series in filled:
            if series.workload not in panels:
                panels[series.workload] = (
                    [self._hang(axis.lanes_plot(), series.workload)] if axis.lanes else []
                )
            panels[series.workload].append(
                self._hang(axis.series_plot(series), series.workload, series.metric)
            )
        return panels

    def _tails(self) -> list[Panel]:
        grouped: defaultdict[tuple[str, str], list[TailCurve]] = defaultdict(list)
        for curve in filter(tails.is_drawable, self._analysis.tails):
            grouped[curve.workload, curve.metric].append(curve)
        panels = []
        for (workload, metric), curves in grouped.items():
            limits = [
                objective
                for objective in self._analysis.summary.run.objectives
                if (objective.workload, objective.metric) == (workload, metric)
                and tails.FIRST <= (objective.percentile or 0) <= tails.LAST
            ]
            panels.append(self._hang(tails.tail_plot(curves, limits, self.pens), workload, metric))
        return panels

    def _hang(self, plot: figure, workload: str, metric: str | None = None) -> Panel:
        self._plots.append(plot)
        return Panel(plot.id, plot.height or 0, workload, metric)
