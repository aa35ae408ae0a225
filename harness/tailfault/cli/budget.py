"""`tailfault budget`."""

from functools import partial
from typing import Annotated, Any

import typer

from tailfault.cli.options import Out, ScenarioFile, Seed, new_run_folder
from tailfault.errors import Exit

_BY_ENDING = {"broken": Exit.ENVIRONMENT, "interrupted": Exit.INTERRUPTED}


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text)


def budget(
    scenario: ScenarioFile,
    vary: Annotated[
        str | None,
        _option("--vary", "SETTING", "delay (the default), jitter, loss, bandwidth, outage, flood or load."),
    ] = None,
    link: Annotated[
        str | None, _option("--link", "NAME", "The link to act on. Default: the faults' link, or wan.")
    ] = None,
    fault: Annotated[
        str | None, _option("--fault", "NAME", "Vary this fault of the scenario, keeping its scope.")
    ] = None,
    start: Annotated[str | None, _option("--from", "LEVEL", "The mildest level to try, such as 5ms.")] = None,
    to: Annotated[
        str | None, _option("--to", "LEVEL", "The harshest level to try. A delay is added round-trip time.")
    ] = None,
    precision: Annotated[
        str, _option("--precision", "SHARE", "Stop when a level that holds is this close to one that breaks.")
    ] = "10%",
    time: Annotated[str, _option("--time", "DURATION", "How long the search may take.")] = "15min",
    distance: Annotated[
        str | None, _option("--distance", "LENGTH", "Also test this much fibre, such as 3000km.")
    ] = None,
    candidate: Annotated[
        str | None,
        _option("--candidate", "LEVEL", "Also say whether this level, such as 40ms, is tolerated."),
    ] = None,
    out: Out = None,
    seed: Seed = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Allow real hosts and outside targets.")] = False,
) -> None:
    """Search one setting for the point where the SLOs break.

    Exits 1 if a workload does not tolerate the candidate or fails with no fault, and 3 if a bracket is
    short of the precision.
    """
    from tailfault.cli.live import LiveView
    from tailfault.cli.screen import console, say
    from tailfault.features.search.budget.question import Options, ask
    from tailfault.features.search.budget.report import PAGE, opening, print_budget, write_budget
    from tailfault.features.search.budget.search import find_budget
    from tailfault.scenario.saved_run import open_scenario
    from tailfault.store.writer import check_free

    loaded = open_scenario(scenario).scenario
    question = ask(loaded, Options(vary, link, fault, start, to, precision, time, distance, candidate))
    seed = loaded.seed_for_a_run(seed)
    folder = out or new_run_folder(f"{scenario.stem}-budget")
    check_free(folder)
    screen = console()
    say(screen, f"{opening(question.setting)} Seed {seed}. Ctrl-C heals and reports.")
    with LiveView(screen, yes) as view:
        found = find_budget(question, seed, folder, view, partial(say, screen))
    print_budget(screen, found)
    write_budget(folder, found)
    say(screen, f"\nReport: {folder / PAGE}")
    raise typer.Exit(_BY_ENDING.get(found.ending) or Exit[found.verdict.upper()])
