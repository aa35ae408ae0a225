"""`tailfault init`."""

import json
import shlex
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from tailfault.errors import BadInput
from tailfault.shipped import shipped_folder


def init(
    file: Annotated[Path, typer.Argument(help="The file to write.")] = Path("scenario.yaml"),
    url: Annotated[
        str | None, typer.Option(help="Your OpenAI-compatible server, such as http://127.0.0.1:8000.")
    ] = None,
    model: Annotated[str, typer.Option(help="The model to ask it for.")] = "default",
) -> None:
    """Write a commented scenario to start from."""
    from tailfault.cli.screen import console, say

    if url is not None:
        _check(url)
    folder = shipped_folder("labs") / "two-site"
    template = folder / ("starter.yaml" if url is None else "your-server.yaml.in")
    text = Template(template.read_text()).safe_substitute(url=json.dumps(url), model=json.dumps(model))
    try:
        with file.open("x") as output:
            output.write(text)
    except FileExistsError:
        raise BadInput(f"{file} already exists and is never overwritten; name another file") from None
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}") from error
    name = shlex.quote(str(file))
    say(console(), f"Wrote {file}. Edit it, then:\n  tailfault plan {name}\n  tailfault run {name}")


def _check(url: str) -> None:
    from pydantic import ValidationError

    from tailfault.workloads.llm import Llm

    try:
        Llm(url=url)
    except ValidationError as error:
        raise BadInput(f"--url {error.errors()[0]['ctx']['error']}") from None
