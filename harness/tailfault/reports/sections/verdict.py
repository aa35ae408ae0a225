"""The run as a whole: its verdict, what qualifies that, and how to repeat it."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tailfault import wording
from tailfault.analysis.model.summary import Summary
from tailfault.reports.allowance import UNLIMITED, Allowance, bullet_section
from tailfault.reports.document import (
    Block,
    Code,
    Heading,
    Paragraph,
    Section,
    in_markdown,
    in_terminal,
    verdict_text,
)
from tailfault.reports.junit import Case
from tailfault.reports.sections.findings import HARMFUL
from tailfault.reports.sections.schedule import why_it_stopped
from tailfault.store.model import Manifest

_LEFTOVERS = "Clean-up is incomplete"


def opening(summary: Summary) -> Iterator[Block]:
    caveats = _caveats(summary)
    beside = "".join(f"; {caveat}" for caveat in caveats)
    yield in_terminal(
        Heading(summary.headline), Paragraph(("Verdict: ", verdict_text(summary.verdict), beside))
    )
    yield in_markdown(
        Heading((summary.run.name, f": {summary.verdict}"), level=1), Paragraph(summary.headline)
    )
    if caveats:
        yield in_markdown(Paragraph(f"Note: {'; '.join(caveats)}."))
    if stopped := why_it_stopped(summary):
        yield Paragraph(stopped)


def leftovers(summary: Summary, allowance: Allowance = UNLIMITED) -> Section:
    return bullet_section(_LEFTOVERS, summary.ending.leftovers, allowance)


def warnings(summary: Summary, allowance: Allowance = UNLIMITED) -> Section:
    return bullet_section("Warnings", summary.warnings, allowance)


def notes(summary: Summary, allowance: Allowance = UNLIMITED) -> Section:
    return bullet_section("Notes", summary.run.notes, allowance)


def repeat(summary: Summary, folder: Path) -> Section:
    command = repeat_command(summary.run, folder)
    return Section("Repeat it", [Code([command])] if command else [])


def case(summary: Summary) -> Case:
    """Carries whatever is wrong with the run that no SLO's case shows."""
    details = [*summary.warnings, *summary.ending.leftovers]
    passed = Case("tailfault.run", "the run is valid", "pass", details=details)
    shown_by_an_slo = any(slo.verdict == summary.verdict for slo in summary.slos)
    if summary.verdict == "fail" and not shown_by_an_slo:
        return replace(passed, verdict="fail", message=summary.headline)
    if summary.ending.leftovers:
        return replace(passed, verdict="inconclusive", kind="leftovers", message=f"{_LEFTOVERS}.")
    if not summary.valid:
        return replace(passed, verdict="inconclusive", kind="invalid", message=summary.headline)
    if summary.verdict == "inconclusive" and not shown_by_an_slo:
        return replace(passed, verdict="inconclusive", message=summary.headline)
    return passed


def _caveats(summary: Summary) -> list[str]:
    """What belongs beside the verdict."""
    said = [] if summary.valid else ["not a valid run"]
    said += [] if summary.ending.how == "completed" else [f"run {summary.ending.how}"]
    said += ["clean-up is incomplete, so run tailfault recover"] if summary.ending.leftovers else []
    if any(row.build and row.verdict == "worse" for row in summary.comparisons):
        fails = summary.run.fail_if_worse
        said.append("a build is worse" + ("" if fails else ", which fails a run only with fail_if_worse"))
    elif summary.verdict == "pass" and any(row.verdict in HARMFUL for row in summary.attribution):
        said.append("only an SLO fails a run")
    said += ["simulated server"] if is_simulated(summary) else []
    said += [f"{wording.CLOSED_LOOP} load"] if is_closed_loop(summary) else []
    return said + ([provenance(summary.run)] if summary.run.origin else [])


def provenance(run: Manifest) -> str:
    """Empty for a run of our own."""
    if run.origin is None:
        return ""
    return f"imported from {run.origin.tool}" + (", faults unconfirmed" if run.faults else "")


def repeat_command(run: Manifest, folder: Path) -> str:
    """Empty for an imported run that kept none."""
    if run.origin:
        return shlex.join(run.origin.command)
    return wording.command_on(folder, "run")


def is_simulated(summary: Summary) -> bool:
    return any(workload.simulated for workload in summary.run.workloads.values())


def is_closed_loop(summary: Summary) -> bool:
    return any(workload.closed_loop for workload in summary.run.workloads.values())
