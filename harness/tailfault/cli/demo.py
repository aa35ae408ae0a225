"""`tailfault demo`."""

import typer

from tailfault.cli.options import Out, Seed, Verbose
from tailfault.cli.run import run_scenario
from tailfault.errors import Exit
from tailfault.installation import shipped_folder

_INTRODUCTION = (
    "Cameras and chat at twice their peak cross an emulated link to a simulated inference server,\n"
    "while five real network faults and a placebo take turns."
)


def demo(out: Out = None, seed: Seed = None, verbose: Verbose = False) -> None:
    """See it work, in under two minutes and without root. Exits 0 if valid, though its SLOs fail."""
    print(_INTRODUCTION, flush=True)
    scenario = shipped_folder("labs") / "two-site" / "demo.yaml"
    exit_code, valid = run_scenario(scenario, out, seed, yes=False, verbose=verbose)
    if exit_code in (Exit.ENVIRONMENT, Exit.INTERRUPTED):
        raise typer.Exit(exit_code)
    raise typer.Exit(Exit.PASS if valid else Exit.INCONCLUSIVE)
