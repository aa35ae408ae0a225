"""Gates a run folder: reads it and the history, decides, and writes both sides down."""

from dataclasses import replace
from pathlib import Path

from tailfault.errors import BadInput
from tailfault.features.gate.decision import Decision, decide
from tailfault.features.gate.history import DECISION, read_history, read_summary, save_entry, write_whole
from tailfault.features.gate.page import trend_html
from tailfault.features.gate.report import gate_csv, gate_junit, gate_markdown, gate_openmetrics
from tailfault.reports.saving import json_text

PAGE = "gate.html"


def gate_folder(
    folder: Path,
    history: Path,
    runner: str | None = None,
    *,
    accept: bool = False,
    pin: bool = False,
    dry_run: bool = False,
) -> Decision:
    """Raises BadInput before anything is written."""
    if runner is not None and not (runner.strip() and runner.isprintable() and len(runner) <= 80):
        raise BadInput("--runner must be 1 to 80 printable characters")
    summary = read_summary(folder)
    if folder.resolve() == history.resolve():
        raise BadInput(f"--history: {history} is the run itself; name the folder that holds earlier runs")
    found = read_history(history, runner)
    gated = decide(summary, found.entries, runner, accept=accept, pin=pin, damaged=found.damaged)
    warnings = (*gated.decision.warnings, *found.warnings)
    decision = gated.decision.model_copy(update={"warnings": warnings, "dry_run": dry_run})

    write_whole(folder / DECISION, json_text(decision).encode())
    if not dry_run:
        save_entry(history, gated.entry)
    write_whole(folder / "gate.junit.xml", gate_junit(decision))
    write_whole(folder / "gate.md", gate_markdown(decision).encode())
    write_whole(folder / "gate.csv", gate_csv(decision).encode())
    write_whole(folder / "gate.openmetrics", gate_openmetrics(decision))
    write_whole(folder / PAGE, trend_html(replace(gated, decision=decision)).encode())
    return decision
