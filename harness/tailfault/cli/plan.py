"""`tailfault plan`."""

import json
from typing import Annotated

import typer

from tailfault.cli.options import AllowChanged, ScenarioOrRun, Seed


def plan(
    scenario: ScenarioOrRun,
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON.")] = False,
    seed: Seed = None,
    allow_changed: AllowChanged = False,
) -> None:
    """Show what a run would do and could detect. Changes and sends nothing."""
    from tailfault.cli.plan_view import plan_as_data, print_plan
    from tailfault.cli.screen import console, say
    from tailfault.scenario.plan import make_plan
    from tailfault.scenario.saved_run import open_scenario

    opened = open_scenario(scenario, allow_changed, to_send=False)
    loaded = opened.scenario
    planned = make_plan(loaded, (loaded.outline.seed or 0) if seed is None else seed)
    if as_json:
        print(json.dumps(plan_as_data(planned), indent=2))
    else:
        for note in opened.notes_on(planned):
            say(console(), note, "yellow")
        print_plan(console(), planned)
