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
_SHORT_ANSWERS = "The demo's chat answers are only 8 tokens long, so that it ends within 150 s."


def demo(out: Out = None, seed: Seed = None, verbose: Verbose = False) -> None:
    """See it work, in under 150 s and without root. Exits 0 if the run was valid, whatever its SLOs say."""
    print(_INTRODUCTION, _SHORT_ANSWERS, sep="\n", flush=True)
    scenario = shipped_folder("labs") / "two-site" / "demo.yaml"
    exit_code, valid = run_scenario(scenario, out, seed, yes=False, notes=(_SHORT_ANSWERS,), verbose=verbose)
    if exit_code in (Exit.ENVIRONMENT, Exit.INTERRUPTED):
        raise typer.Exit(exit_code)
    raise typer.Exit(Exit.PASS if valid else Exit.INCONCLUSIVE)
