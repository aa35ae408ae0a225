"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

ScenarioFile = Annotated[
    Path, typer.Argument(help="A scenario file.", metavar="SCENARIO", show_default=False)
]
ScenarioOrRun = Annotated[
    Path,
    typer.Argument(
        help="A scenario file, or the folder of a run to repeat.", metavar="SCENARIO", show_default=False
    ),
]
AllowChanged = Annotated[
    bool,
    typer.Option("--allow-changed-inputs", help="Repeat a run even though its input files have changed."),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A new or empty folder for the run. Default: runs/NAME-TIME."),
]
Seed = Annotated[
    int | None,
    typer.Option(min=0, max=2**53 - 1, metavar="N", help="Fixes the arrivals and the order of the windows."),
]
