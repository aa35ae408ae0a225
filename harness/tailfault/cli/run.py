"""`tailfault run`."""

import secrets
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from tailfault.cli.options import Out, ScenarioFile, Seed
from tailfault.cli.report import Judged, judge_folder


def run(
    scenario: ScenarioFile,
    out: Out = None,
    seed: Seed = None,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Allow targets outside the lab and loopback.")
    ] = False,
) -> None:
    """Run a scenario, judge it, and save a report."""
    raise typer.Exit(run_scenario(scenario, out, seed, yes).exit_code)


def run_scenario(
    path: Path, out: Path | None, seed: int | None, yes: bool, notes: tuple[str, ...] = ()
) -> Judged:
    from tailfault.cli.live import LiveView
    from tailfault.cli.screen import complain, console
    from tailfault.experiments.run import run_plan
    from tailfault.scenario.plan import make_plan
    from tailfault.scenario.scenario import load_scenario

    scenario = load_scenario(path)
    # A fresh seed by default, because the test's error rate rests on the order being drawn at random.
    seed = next(each for each in (seed, scenario.outline.seed, secrets.randbelow(10**9)) if each is not None)
    folder = out or Path("runs", f"{path.stem}-{datetime.now():%Y%m%d-%H%M%S}")
    with LiveView(console(), yes) as view:
        ending = run_plan(make_plan(scenario, seed), folder, view, notes)
    if ending.reason:
        complain(f"tailfault: the run ended early: {ending.reason}")
    if ending.leftovers:
        complain(
            "\n  ".join(("tailfault: clean-up is incomplete; run `tailfault recover`:", *ending.leftovers))
        )
    return judge_folder(folder)
