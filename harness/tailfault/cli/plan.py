"""`tailfault plan`."""

import json
from typing import Annotated

import typer

from tailfault.cli.options import ScenarioFile, Seed


def plan(
    scenario: ScenarioFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print it for a script.")] = False,
    seed: Seed = None,
) -> None:
    """Show what a run would do and could detect. Changes and sends nothing."""
    from tailfault.cli.plan_view import plan_as_data, print_plan
    from tailfault.cli.screen import console
    from tailfault.scenario.plan import make_plan
    from tailfault.scenario.scenario import load_scenario

    loaded = load_scenario(scenario)
    planned = make_plan(loaded, (loaded.outline.seed or 0) if seed is None else seed)
    if as_json:
        print(json.dumps(plan_as_data(planned), indent=2))
    else:
        print_plan(console(), planned)
