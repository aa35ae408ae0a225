"""A budget as people and scripts read it: lines for a terminal, budget.json, budget.md and budget.html."""

from collections.abc import Iterator
from pathlib import Path

from tailfault.analysis.budget.evidence import limit_in_words
from tailfault.analysis.budget.results import Budget, Curve, Point, Setting
from tailfault.analysis.budget.wording import amount, level_in_words
from tailfault.analysis.wording import counted, percent
from tailfault.reports import wording
from tailfault.reports.frame import Frame
from tailfault.reports.plots.budget import budget_plot
from tailfault.reports.printing import STYLES
from tailfault.reports.saving import json_text, save
from tailfault.reports.tables import markdown_list, markdown_table, markdown_text

SUMMARY = "budget.json"
MARKDOWN = "budget.md"
PAGE = "budget.html"
MOST_PLOTS = 24

_TITLES = ("Level", "Ruling", "Measured", "95% interval", "Requests", "Over the limit", "Windows", "Void")


def opening(setting: Setting) -> str:
    mildest, harshest = amount(setting.unit, setting.mildest), level_in_words(setting, setting.harshest)
    return f"The range is {mildest} to {harshest}. {setting.applied}"


def summary_lines(budget: Budget) -> Iterator[tuple[str, str | None]]:
    """Each with its style."""
    yield f"\n{budget.verdict.upper()}: {budget.overall.sentence}", f"bold {STYLES[budget.verdict]}"
    yield from ((f"  {sentence}", None) for sentence in _answers(budget))
    yield from ((note, "yellow") for note in _notes(budget))
    yield _effort(budget), None


def write_budget(folder: Path, budget: Budget) -> None:
    """The smallest come first, so that a disk that fills up still holds the result."""
    folder.mkdir(parents=True, exist_ok=True)
    save(folder / SUMMARY, json_text(budget))
    save(folder / MARKDOWN, budget_markdown(budget))
    save(folder / PAGE, budget_html(budget))


def budget_markdown(budget: Budget) -> str:
    blocks = [
        f"# {markdown_text(budget.name)}: {budget.setting.name} budget, {budget.verdict}",
        markdown_text(budget.overall.sentence),
        markdown_list(_answers(budget)),
        markdown_text(f"{opening(budget.setting)} {_effort(budget)}"),
    ]
    if notes := _notes(budget):
        blocks += ["## Notes", markdown_list(notes)]
    for curve in budget.curves:
        table = markdown_table(_TITLES, _rows(budget.setting, curve), text_columns=2)
        blocks += [f"## {markdown_text(limit_in_words(curve.objective))}", table]
    return "\n\n".join(filter(None, blocks)) + "\n"


def budget_html(budget: Budget) -> str:
    frame, setting = Frame(), budget.setting
    curves = []
    for place, curve in enumerate(budget.curves):
        edges = budget.workloads[curve.objective.workload]
        drawn = place < MOST_PLOTS and any(point.level and point.samples for point in curve.points)
        panel = frame.hang(budget_plot(setting, curve, edges, budget.candidate)) if drawn else None
        curves.append((limit_in_words(curve.objective), panel, _rows(setting, curve)))
    rounds = [(each, ", ".join(amount(setting.unit, at) for at in each.levels)) for each in budget.rounds]
    return frame.render(
        "budget.html.j2",
        budget=budget,
        answers=list(_answers(budget)),
        how=f"{opening(setting)} {_effort(budget)}",
        notes=_notes(budget),
        titles=_TITLES,
        curves=curves,
        rounds=rounds,
    )


def _answers(budget: Budget) -> Iterator[str]:
    if len(budget.workloads) > 1:
        yield from (f"{name}: {edges.sentence}" for name, edges in budget.workloads.items())
    if budget.candidate:
        yield budget.candidate.sentence


def _notes(budget: Budget) -> list[str]:
    return [*filter(None, [budget.reason]), *budget.notes]


def _effort(budget: Budget) -> str:
    took = f"{counted(len(budget.rounds), 'round')} took {budget.seconds:.0f} s, with seed {budget.seed}."
    if budget.overall.width is None:
        return took
    return (
        f"The bracket is {percent(budget.overall.width)} wide, of {percent(budget.precision)} asked. {took}"
    )


def _rows(setting: Setting, curve: Curve) -> list[list[str]]:
    return [
        [
            "no fault" if point.level is None else amount(setting.unit, point.level),
            point.ruling + ("" if point.confirmed or point.ruling == "undecided" else " (one round)"),
            *_figures(curve, point),
            *map(wording.count, (point.samples, point.over, point.windows, sum(point.void.values()))),
        ]
        for point in curve.points
    ]


def _figures(curve: Curve, point: Point) -> tuple[str, str]:
    value, low, high = (
        None if each is None else wording.judged(each, curve.objective)
        for each in (point.value, *point.interval)
    )
    absent = wording.FAILED if point.censored else wording.TOO_FEW if point.samples else wording.NO_DATA
    if low and high:
        return value or absent, f"{low} to {high}"
    return value or absent, f"at least {low}" if low else f"at most {high}" if high else ""
