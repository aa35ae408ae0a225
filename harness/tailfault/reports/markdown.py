"""report.md: the findings without the plots, for a CI job's summary or an incident's write-up."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tailfault import wording
from tailfault.analysis.model.summary import Summary
from tailfault.reports import replay_rows, rows
from tailfault.reports.comparison_rows import BUILDS, FIXES, ComparisonRow, build_rows, fix_rows, remarks
from tailfault.reports.findings import Harm, findings
from tailfault.reports.pattern_rows import efficiency_table, pair_rows
from tailfault.reports.room import Room, fitted, workloads_by_need
from tailfault.reports.tables import markdown_code, markdown_list, markdown_table, markdown_text

MOST_BYTES = 60_000
"""It then fits a comment on GitHub."""

_FINDINGS = "Why, and what to do"


def report_markdown(summary: Summary, folder: Path = Path()) -> str:
    return fitted(lambda room: "\n\n".join(_blocks(summary, folder, room)) + "\n", MOST_BYTES)


def _blocks(summary: Summary, folder: Path, room: Room) -> Iterator[str]:
    yield f"# {markdown_text(summary.run.name)}: {summary.verdict}"
    yield markdown_text(summary.headline)
    if caveats := rows.caveats(summary):
        yield f"Note: {markdown_text('; '.join(caveats))}."
    sections = {
        rows.LEFTOVERS: _sentences(room, rows.LEFTOVERS, summary.ending.leftovers),
        replay_rows.TITLE: _replay(summary),
        _FINDINGS: _findings(summary, room),
        BUILDS: _compared(room, BUILDS, build_rows(summary), ["Build", "First build", "This build"]),
        FIXES: _fixes(summary, room),
        rows.RANKING: _faults(summary, room),
        "Faults together": _sentences(room, "Faults together", [row.sentence for row in pair_rows(summary)]),
        "SLOs": _slos(summary, room),
        "Workloads": _workloads(summary, room),
        "Stability with no fault": _sentences(room, "Stability with no fault", _stability(summary)),
        "Energy and cost": _efficiency(summary, room),
        "Warnings": _sentences(room, "Warnings", summary.warnings),
        "Notes": _sentences(room, "Notes", summary.run.notes),
        "Repeat it": map(markdown_code, filter(None, [rows.repeat_command(summary.run, folder)])),
    }
    for title, section in sections.items():
        if blocks := list(section):
            yield from (f"## {title}", *blocks, *map(markdown_text, room.left_out[title]))


def _sentences(room: Room, title: str, sentences: Sequence[str]) -> Iterator[str]:
    if sentences:
        yield markdown_list(room.take(title, sentences, 30, "lines"))


def _replay(summary: Summary) -> Iterator[str]:
    for table in replay_rows.replay_tables(summary.replay):
        yield markdown_text(table.result.reason)
        yield markdown_table(replay_rows.COLUMNS, table.rows)
        yield from filter(None, [markdown_list(table.remarks)])


def _findings(summary: Summary, room: Room) -> Iterator[str]:
    explained = (finding for finding in findings(summary) if finding.lead.diagnosis)
    for finding in room.take(_FINDINGS, explained, 12, "faults", "attribution.csv"):
        lead = finding.lead
        assert lead.diagnosis is not None
        yield f"### {finding.rank}. {markdown_text(f'{finding.fault}, {finding.verdict}: {lead.cause}')}"
        yield markdown_text(f"On {lead.row.workload}: {lead.diagnosis.explanation}")
        harms = room.take(_FINDINGS, finding.harms, 4, "workloads of a fault", "attribution.csv")
        yield markdown_list(_in_brief(harm, lead) for harm in harms)
        yield f"**What to do:** {markdown_text(finding.proven or lead.remedy)}"


def _in_brief(harm: Harm, lead: Harm) -> str:
    other_cause = "" if harm.cause == lead.cause else harm.cause
    return "; ".join(filter(None, (harm.row.in_brief, other_cause, harm.aftermath)))


def _faults(summary: Summary, room: Room) -> Iterator[str]:
    ranked = room.take(rows.RANKING, rows.fault_rows(summary), 60, "verdicts", "attribution.csv")
    if not ranked:
        return
    yield markdown_table(rows.RANKING_COLUMNS, (row.cells for row in ranked), text_columns=4)
    yield rows.TYPICAL_EXPLAINED
    if reasons := rows.reasons(ranked):
        yield markdown_list(reasons)


def _compared(room: Room, title: str, compared: list[ComparisonRow], titles: list[str]) -> Iterator[str]:
    if not (shown := room.take(title, compared, 40, "comparisons", "comparisons.csv")):
        return
    candidate, *sides = titles
    cells = (
        [
            *(row.result.candidate, row.under, row.result.workload, row.verdict, row.endpoint),
            *(row.before, row.after, row.effect, row.interval),
        ]
        for row in shown
    )
    names = [candidate, "Under", "Workload", "Verdict", "Endpoint"]
    yield markdown_table([*names, *sides, "Change", "95% interval"], cells, text_columns=len(names))
    if said := remarks(shown):
        yield markdown_list(said)


def _fixes(summary: Summary, room: Room) -> Iterator[str]:
    yield from _compared(room, FIXES, fix_rows(summary), ["Fix", "Without", "With"])
    for name, fix in room.take(FIXES, summary.run.mitigations.items(), 12, "mitigations", "run.json"):
        yield markdown_text(f"{name}: {fix.description.rstrip('.')}.")
        script = "\n".join(line for node, own in fix.commands.items() for line in (f"# on {node}", *own))
        lines = script.split("\n") if script else []
        if lines:
            yield markdown_code(*room.take(FIXES, lines, 30, "lines of a mitigation", "run.json"))


def _slos(summary: Summary, room: Room) -> Iterator[str]:
    judged = rows.slo_rows(summary)
    unmet = [row for row in judged if row.result.verdict != "pass"]
    if judged:
        yield f"{len(judged) - len(unmet):,} of {wording.counted(len(judged), 'check')} passed."
    if shown := room.take("SLOs", unmet, 40, "checks that did not pass", "slos.csv"):
        cells = (
            [
                row.result.verdict,
                row.result.objective.workload,
                row.measured,
                row.result.condition,
                row.result.reason if row.needs_its_reason else "",
                row.value,
                row.limit,
            ]
            for row in shown
        )
        titles = ["Verdict", "Workload", "Measure", "During", "Remark", "Value", "Limit"]
        yield markdown_table(titles, cells, text_columns=5)


def _workloads(summary: Summary, room: Room) -> Iterator[str]:
    cells = []
    for name in room.take("Workloads", workloads_by_need(summary), 20, "workloads", "percentiles.csv"):
        result = summary.workloads[name]
        counts = [wording.count(result.scheduled), wording.out_of(result.failed, result.judged)]
        for metric in ("latency", "ttft") if "ttft" in result.metrics else ("latency",):
            times = (rows.percentile_cell(result, metric, at) for at in rows.BRIEF_PERCENTILES)
            cells.append([name, wording.metric(metric), *counts, *times])
    if cells:
        titles = ["Workload", "Whole run", "Requests", "Failed", *rows.BRIEF_PERCENTILES]
        yield markdown_table(titles, cells, text_columns=2)


def _stability(summary: Summary) -> list[str]:
    known = (each for each in summary.stability if each.verdict != "unknown")
    return [f"{each.workload}: {each.verdict}. {each.reason}" for each in known]


def _efficiency(summary: Summary, room: Room) -> Iterator[str]:
    if table := efficiency_table(summary):
        yield markdown_table(table[0], room.take("Energy and cost", table[1:], 30, "conditions"))
