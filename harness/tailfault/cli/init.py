"""`tailfault init`."""

from pathlib import Path
from typing import Annotated

import typer


def init(
    file: Annotated[Path, typer.Argument(help="The file to write.")] = Path("scenario.yaml"),
    url: Annotated[
        str | None,
        typer.Option(
            "--url", metavar="URL", help="Your OpenAI-compatible server, such as http://127.0.0.1:8000."
        ),
    ] = None,
    model: Annotated[str, typer.Option(metavar="NAME", help="The model to ask that server for.")] = "default",
) -> None:
    """Write a commented scenario to start from, and its schema."""
    import shlex

    from tailfault.cli.screen import console, say
    from tailfault.scenario.starter import write_starter

    schema = write_starter(file, url, model)
    written = f"{file}, and {schema} for your editor" if schema else str(file)
    name = shlex.quote(str(file))
    say(
        console(),
        f"Wrote {written}. Edit the scenario, then:\n  tailfault plan {name}\n  tailfault run {name}",
    )
