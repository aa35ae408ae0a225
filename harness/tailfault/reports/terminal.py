"""The closing view of a run. It fits 80 columns, and loses nothing without colour."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tailfault.analysis.results import Summary
from tailfault.reports import rows, wording

ONE_LINE_ROWS_FROM_COLUMNS = 132

_STYLES = {
    "pass": "green",
    "cleared": "green",
    "fail": "bold red",
    "blamed": "bold red",
    "coincided": "bold magenta",
    "inconclusive": "yellow",
    "invalid": "yellow",
}
_SHOWN_METRICS = ("latency", "ttft", "tpot", "max_gap")
_SHOWN_PERCENTILES = ("p50", "p95", "p99", "p99.9")
_LEGEND = {
    wording.ROUGH: "~ rough: few samples lie beyond it",
    wording.TOO_FEW: "too few: not enough samples to say",
    wording.FAILED: "failed: it falls among failed requests",
}


def print_summary(console: Console, summary: Summary) -> None:
    view = _View(console, summary)
    view.headline()
    view.faults()
    view.workloads()
    view.slos()
    view.remarks()


class _View:
    """Every string reaches Rich as `Text`, so no name is ever read as markup or an emoji code."""

    def __init__(self, console: Console, summary: Summary) -> None:
        self._console = console
        self._summary = summary

    def headline(self) -> None:
        summary = self._summary
        self._console.print()
        self._console.print(self._text(summary.headline, "bold"))
        verdict = self._text(summary.verdict, _STYLES[summary.verdict])
        self._console.print(
            Text.assemble("Verdict: ", verdict, "" if summary.valid else " (not a valid run)")
        )
        if notice := rows.simulation_notice(summary):
            self._console.print(self._text(notice, "dim"))

    def faults(self) -> None:
        ranked = rows.fault_rows(self._summary)
        if not ranked:
            return
        self._heading("Faults, worst first")
        titles = [["Fault", "workload"], ["Verdict", "endpoint"], ["Control"], ["Faulted"]]
        titles += [["Effect", "95% interval"], ["Failed"]]
        if self._console.width >= ONE_LINE_ROWS_FROM_COLUMNS:
            table = _table([title.capitalize() for stack in titles for title in stack], text_columns=4)
            for row in ranked:
                table.add_row(*(cell for stack in self._fault_cells(row) for cell in stack))
        else:
            table = _table(["\n ".join(stack) for stack in titles], text_columns=2)
            for row in ranked:
                table.add_row(*(Text("\n ").join(stack) for stack in self._fault_cells(row)))
        self._console.print(table)
        if any(row.result.worst_request for row in ranked):
            self._console.print(Text('"worst": windows held under 100 requests, too few for a p99.', "dim"))
        undecided = defaultdict(list)
        for row in ranked:
            if row.undecided:
                undecided[row.verdict, row.result.reason].append(
                    f"{row.result.fault} on {row.result.workload}"
                )
        self._bullets(f"{', '.join(pairs)}: {verdict}. {why}" for (verdict, why), pairs in undecided.items())

    def workloads(self) -> None:
        if not self._summary.workloads:
            return
        self._heading("Workloads, over the whole run")
        load = _table(["Workload", "Offered", "Achieved", "Scheduled", "Ok", "Failed"], text_columns=1)
        times = _table(["Workload", "Metric", *_SHOWN_PERCENTILES], text_columns=2)
        figures: list[str] = []
        for name, result in self._summary.workloads.items():
            rates = wording.rate(result.offered_rps), wording.rate(result.achieved_rps)
            counts = map(wording.count, (result.scheduled, result.ok, result.failed))
            load.add_row(*map(self._text, (name, *rates, *counts)))
            for position, metric in enumerate(each for each in _SHOWN_METRICS if each in result.metrics):
                cells = [rows.percentile_cell(result, metric, each) for each in _SHOWN_PERCENTILES]
                times.add_row(*map(self._text, ("" if position else name, wording.metric(metric), *cells)))
                figures += cells
        self._console.print(load)
        self._bullets(
            f"{name}: {kinds}"
            for name, result in self._summary.workloads.items()
            if (kinds := wording.failure_kinds(result.outcomes))
        )
        if figures:
            self._console.print()
            self._console.print(times)
        if used := [meaning for mark, meaning in _LEGEND.items() if any(mark in cell for cell in figures)]:
            self._console.print(Text("; ".join(used), "dim"))

    def slos(self) -> None:
        judged = rows.slo_rows(self._summary)
        if not judged:
            return
        unmet = [row for row in judged if row.result.verdict != "pass"]
        self._heading(f"SLOs: {len(judged) - len(unmet)} of {wording.counted(len(judged), 'check')} passed")
        if unmet:
            table = _table(["Verdict", "Workload", "Measure", "During", "Value", "Limit"], text_columns=4)
            for row in unmet:
                slo = row.result
                cells = (slo.objective.workload, row.measured, slo.condition, row.value, row.limit)
                table.add_row(self._text(slo.verdict, _STYLES[slo.verdict]), *map(self._text, cells))
            self._console.print(table)
        reasons = defaultdict(list)
        passes = defaultdict(list)
        for row in judged:
            objective = f"{row.result.objective.workload} {row.measured}"
            if row.result.verdict == "inconclusive":
                reasons[objective, row.result.reason].append(row.result.condition)
            elif row.result.verdict == "pass":
                passes[f"{objective} <= {row.limit}"].append(f"{row.result.condition} ({row.value})")
        self._bullets(f"{what} during {', '.join(when)}: {why}" for (what, why), when in reasons.items())
        self._bullets(f"pass: {what} during {', '.join(when)}" for what, when in passes.items())

    def remarks(self) -> None:
        summary = self._summary
        for title, sentences in (
            ("Left behind by clean-up", summary.ending.leftovers),
            ("Warnings", summary.warnings),
            ("Notes", summary.run.notes),
        ):
            if sentences:
                self._heading(title)
                self._bullets(sentences)

    def _fault_cells(self, row: rows.FaultRow) -> list[list[Text]]:
        text, figures = self._text, row.figures
        return [
            [text(row.result.fault, "bold"), text(row.result.workload)],
            [text(row.verdict, _STYLES.get(row.result.verdict, "")), text(figures.endpoint, "dim")],
            [text(figures.control)],
            [text(figures.faulted)],
            [text(figures.effect), text(figures.interval, "dim")],
            [text(row.failed)],
        ]

    def _heading(self, title: str) -> None:
        self._console.print(Padding(Text(title, "bold"), (1, 0, 0, 0), expand=False))

    def _bullets(self, sentences: Iterable[str]) -> None:
        for sentence in sentences:
            lines = self._text(sentence).wrap(self._console, max(self._console.width - 2, 1))
            for position, line in enumerate(lines):
                line.rstrip()
                self._console.print(Text("  " if position else "- ") + line)

    def _text(self, written: str, style: str = "") -> Text:
        encoding = self._console.encoding
        return Text(wording.printable(written).encode(encoding, "backslashreplace").decode(encoding), style)


def _table(titles: Sequence[str], text_columns: int) -> Table:
    """Text comes first and folds when space is short; figures follow, aligned right and kept whole."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(titles):
        is_text = position < text_columns
        keeps_whole = not is_text or title.startswith("Verdict")
        table.add_column(title, justify="left" if is_text else "right", overflow="fold", no_wrap=keeps_whole)
    return table
