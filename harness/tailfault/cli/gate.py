"""`tailfault gate`."""

from pathlib import Path
from typing import Annotated

import typer


def gate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The run folder to judge.")],
    history: Annotated[
        Path,
        typer.Option(
            metavar="HISTORY_DIR", help="Earlier runs: run folders, summaries, or what the gate kept there."
        ),
    ],
    runner: Annotated[
        str | None,
        typer.Option(
            metavar="CLASS",
            help="Compare only with runs of this class. Default: the run's architecture and CPU count.",
        ),
    ] = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="This run's change is deliberate: start afresh from it.")
    ] = False,
    pin: Annotated[
        bool,
        typer.Option("--pin", help="Measure creep from the latest runs, and no longer from the first ones."),
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Leave the history as it is.")] = False,
) -> None:
    """Is this run worse than the earlier ones? Exits 3 when it seems so, and 1 when a rerun confirms it."""
    from tailfault.cli.screen import console, say
    from tailfault.features.gate.gate import PAGE, gate_folder
    from tailfault.features.gate.report import print_decision

    decision = gate_folder(folder, history, runner, accept=accept, pin=pin, dry_run=dry_run)
    screen = console()
    print_decision(screen, decision)
    say(screen, f"\nTrend: {folder / PAGE}")
    raise typer.Exit(decision.exit_code)
