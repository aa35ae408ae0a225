"""The closing view of a run. It fits 80 columns, and loses nothing without colour."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tailfault.analysis.results import Summary
from tailfault.reports import replay_rows, rows, wording
from tailfault.reports.camera_rows import fleets
from tailfault.reports.comparison_rows import ComparisonRow, comparison_sections, remarks
from tailfault.reports.findings import findings
from tailfault.reports.pattern_rows import pair_rows
from tailfault.reports.stage_rows import PipelineRow, pipeline_rows

ONE_LINE_ROWS_FROM_COLUMNS = 132
MOST_CAMERAS = 3

_STYLES = {
    "pass": "green",
    "cleared": "green",
    "better": "green",
    "fail": "bold red",
    "worse": "bold red",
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
    view.replay()
    view.faults()
    view.diagnoses()
    view.comparisons()
    view.pairs()
    view.pipelines()
    view.workloads()
    view.cameras()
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
            Text.assemble("Verdict: ", verdict, self._text("; ".join(["", *rows.caveats(summary)])))
        )

    def replay(self) -> None:
        for compared in replay_rows.replay_tables(self._summary.replay):
            self._heading(replay_rows.TITLE)
            self._console.print(self._text(compared.result.reason))
            table = _table(replay_rows.COLUMNS, text_columns=1)
            for row in compared.rows:
                table.add_row(*map(self._text, row))
            self._console.print(table)
            self._bullets(compared.remarks)

    def faults(self) -> None:
        ranked = rows.fault_rows(self._summary)
        if not ranked:
            return
        self._heading("Faults, worst first")
        is_wide = self._console.width >= ONE_LINE_ROWS_FROM_COLUMNS
        self._console.print(self._one_line_rows(ranked) if is_wide else self._two_line_rows(ranked))
        if any(row.result.worst_request for row in ranked):
            self._console.print(Text('"worst": windows held under 100 requests, too few for a p99.', "dim"))
        self._bullets(rows.reasons(ranked))

    def diagnoses(self) -> None:
        explained = [finding for finding in findings(self._summary) if finding.lead.diagnosis]
        if explained:
            self._heading("Why")
        for finding in explained:
            lead = finding.lead
            aftermath = f" ({lead.aftermath})" if lead.aftermath else ""
            others = f" Also: {', '.join(finding.other_causes)}." if finding.other_causes else ""
            self._bullets(
                [f"{finding.fault} on {lead.row.workload}: {lead.cause}{aftermath}. {lead.gist}{others}"]
            )

    def comparisons(self) -> None:
        for title, compared in comparison_sections(self._summary).items():
            self._heading(title)
            self._console.print(self._compared(compared))
            self._bullets(remarks(compared))

    def pairs(self) -> None:
        if self._summary.pairs:
            self._heading("Faults together")
            self._bullets(row.sentence for row in pair_rows(self._summary))

    def pipelines(self) -> None:
        traced = pipeline_rows(self._summary)
        if not traced:
            return
        self._heading("Pipeline stages")
        for row in traced:
            effect = row.result
            self._bullets([f"{effect.fault} on {effect.workload}: {effect.reason}{_amplification(row)}"])
            if row.harmed:
                self._console.print(Padding(self._stage_table(row), (0, 0, 1, 2), expand=False))

    def cameras(self) -> None:
        for fleet in fleets(self._summary, MOST_CAMERAS):
            self._console.print()
            self._console.print(self._text(f"Blind spells of {fleet.workload}", "bold"))
            self._console.print(self._text(fleet.finding))
            if not fleet.worst:
                continue
            table = _table(["Camera", "Under", "Longest blind", "Began at", "Missed frames"], text_columns=2)
            for row in fleet.worst:
                cells = (row.spell.camera, row.spell.under, row.spell.length, row.spell.began, row.missed)
                table.add_row(*map(self._text, cells))
            self._console.print(table)
            if fleet.left_out:
                self._console.print(Text(f"and {fleet.left_out:,} more in summary.json", "dim"))
            if longest := [f"{when} {row.spell.length}" for when, row in fleet.conditions.items()]:
                self._bullets([f"Longest by condition: {', '.join(longest)}"])

    def workloads(self) -> None:
        if not self._summary.workloads:
            return
        self._heading("Workloads, over the whole run")
        imported = self._summary.run.origin is not None
        titles = ["Rate", "Requests"] if imported else ["Offered", "Achieved", "Scheduled"]
        load = _table(["Workload", *titles, "Ok", "Failed"], text_columns=1)
        times = _table(["Workload", "Metric", *_SHOWN_PERCENTILES], text_columns=2)
        figures: list[str] = []
        for name, result in self._summary.workloads.items():
            rates = [] if imported else [wording.offered(result.offered_rps)]
            rates.append(wording.rate(result.achieved_rps))
            counts = map(wording.count, (result.scheduled, result.ok, result.failed))
            load.add_row(*map(self._text, (name, *rates, *counts)))
            for position, metric in enumerate(each for each in _SHOWN_METRICS if each in result.metrics):
                cells = [rows.percentile_cell(result, metric, each) for each in _SHOWN_PERCENTILES]
                times.add_row(*map(self._text, ("" if position else name, wording.metric(metric), *cells)))
                figures += cells
            for stage, each in result.stages.items():
                cells = [wording.stage_percentile(each.time, at) for at in _SHOWN_PERCENTILES]
                times.add_row(*map(self._text, ("", f"stage {stage}", *cells)))
                figures += cells
        self._console.print(load)
        self._bullets(
            f"{name}: {kinds}"
            for name, result in self._summary.workloads.items()
            if (kinds := wording.failure_kinds(result.outcomes))
        )
        self._bullets(_rates_by_condition(self._summary))
        self._bullets(_tokens(self._summary))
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
            if row.needs_its_reason:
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

    def _one_line_rows(self, ranked: Sequence[rows.FaultRow]) -> Table:
        titles = ["Fault", "Workload", "Verdict", "Endpoint", "Control", "Faulted", "Effect", "95% interval"]
        table = _table([*titles, "Failed"], text_columns=4)
        for row in ranked:
            names = self._text(row.result.fault, "bold"), self._text(row.workload)
            table.add_row(*names, _verdict(row), *map(Text, astuple(row.figures)), Text(row.failed))
        return table

    def _two_line_rows(self, ranked: Sequence[rows.FaultRow]) -> Table:
        titles = ["Fault\n workload", "Verdict\n endpoint", "Faulted\nvs control", "Effect\n95% interval"]
        table = _table([*titles, "Failed\n"], text_columns=2)
        for row in ranked:
            figures = row.figures
            table.add_row(
                Text.assemble(self._text(row.result.fault, "bold"), "\n ", self._text(row.workload)),
                Text.assemble(_verdict(row), (f"\n {figures.endpoint}", "dim")),
                Text.assemble(figures.faulted, (f"\nvs {figures.control}", "dim")),
                Text.assemble(figures.effect, (f"\n{figures.interval}", "dim")),
                Text(row.failed),
            )
        return table

    def _compared(self, compared: Sequence[ComparisonRow]) -> Table:
        titles = ["Condition\n workload", "Verdict\n endpoint", "With it\nvs without", "Change\n95% interval"]
        table = _table(titles, text_columns=2)
        for row in compared:
            result = row.result
            table.add_row(
                Text.assemble(self._text(result.after.condition, "bold"), "\n ", self._text(result.workload)),
                Text.assemble((row.verdict, _STYLES.get(result.verdict, "")), (f"\n {row.endpoint}", "dim")),
                Text.assemble(row.after, (f"\nvs {row.before}", "dim")),
                Text.assemble(row.effect, (f"\n{row.interval}", "dim")),
            )
        return table

    def _stage_table(self, row: PipelineRow) -> Table:
        added = [f"{name} added" for name in row.percentiles]
        table = _table(["Stage", "Verdict", *added, "Retries", "Failed", "Met"], text_columns=2)
        for stage in row.stages:
            verdict = Text(stage.verdict, _STYLES["blamed"] if stage.harmed else "dim")
            cells = [each.added or each.faulted for each in stage.times]
            cells += [stage.retries[1], stage.failed[1], stage.met]
            table.add_row(self._text(stage.name), verdict, *map(Text, cells))
        table.add_row(
            Text(row.whole), Text(), *(Text(each.added or each.faulted) for each in row.whole_times)
        )
        return table

    def _heading(self, title: str) -> None:
        self._console.print(Text(f"\n{title}", "bold"))

    def _bullets(self, sentences: Iterable[str]) -> None:
        for sentence in sentences:
            lines = self._text(sentence).wrap(self._console, max(self._console.width - 2, 1))
            for position, line in enumerate(lines):
                line.rstrip()
                self._console.print(Text("  " if position else "- ") + line)

    def _text(self, written: str, style: str = "") -> Text:
        encoding = self._console.encoding
        return Text(wording.printable(written).encode(encoding, "backslashreplace").decode(encoding), style)


def _amplification(row: PipelineRow) -> str:
    if not row.factors:
        return ""
    factors = ", ".join(
        f"{name} {factor}" + (f" ({interval})" if interval else "")
        for name, (factor, interval) in row.factors.items()
    )
    return f" Amplification of its {wording.duration(row.result.injected_ms)}: {factors}."


def _rates_by_condition(summary: Summary) -> Iterable[str]:
    for name, result in summary.workloads.items():
        if result.closed_loop and len(result.conditions) > 1:
            rates = (f"{wording.rate(each.sent_rps)} in {when}" for when, each in result.conditions.items())
            yield f"{name} sent {', '.join(rates)}"


def _tokens(summary: Summary) -> Iterable[str]:
    for name, result in summary.workloads.items():
        said = []
        if result.output_tokens_per_s is not None:
            said.append(f"{wording.number(result.output_tokens_per_s)} output tokens/s")
        if result.cached_tokens is not None and result.input_tokens:
            said.append(f"{wording.out_of(result.cached_tokens, result.input_tokens)} prompt tokens cached")
        if said:
            yield f"{name}: {'; '.join(said)}"


def _verdict(row: rows.FaultRow) -> Text:
    return Text(row.verdict, _STYLES.get(row.result.verdict, ""))


def _table(titles: Sequence[str], text_columns: int) -> Table:
    """Text comes first and folds when space is short; figures follow, aligned right and kept whole."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(titles):
        is_text = position < text_columns
        keeps_whole = not is_text or title.startswith("Verdict")
        table.add_column(title, justify="left" if is_text else "right", overflow="fold", no_wrap=keeps_whole)
    return table
