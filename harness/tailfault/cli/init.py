"""`tailfault init`."""

from pathlib import Path
from typing import Annotated

import typer

from tailfault.cli.schema import schema_text
from tailfault.errors import BadInput
from tailfault.installation import shipped_folder

_SCHEMA = "tailfault.schema.json"


def init(
    file: Annotated[Path, typer.Argument(help="The file to write.")] = Path("scenario.yaml"),
    url: Annotated[
        str | None, typer.Option(help="Your OpenAI-compatible server, such as http://127.0.0.1:8000.")
    ] = None,
    model: Annotated[str, typer.Option(help="The model to ask it for.")] = "default",
) -> None:
    """Write a commented scenario to start from, and its schema."""
    import shlex

    from tailfault.cli.screen import console, say

    if url is not None:
        _check(url)
    if file.name == _SCHEMA:
        raise BadInput(f"{file} is where the schema goes; name another file")
    if not _create(file, f"# yaml-language-server: $schema={_SCHEMA}\n{_starter(url, model)}"):
        raise BadInput(f"{file} already exists and is never overwritten; name another file")
    schema = file.with_name(_SCHEMA)
    written = f"{file}, and {schema} for your editor" if _create(schema, schema_text()) else str(file)
    name = shlex.quote(str(file))
    say(
        console(),
        f"Wrote {written}. Edit the scenario, then:\n  tailfault plan {name}\n  tailfault run {name}",
    )


def _starter(url: str | None, model: str) -> str:
    import json
    from string import Template

    name = "starter.yaml" if url is None else "your-server.yaml.in"
    template = Template((shipped_folder("labs") / "two-site" / name).read_text(encoding="utf-8"))
    return template.safe_substitute(url=json.dumps(url), model=json.dumps(model))


def _create(file: Path, text: str) -> bool:
    """False if it exists already."""
    try:
        with file.open("x", encoding="utf-8") as output:
            output.write(text)
    except FileExistsError:
        return False
    except OSError as error:
        raise BadInput(f"cannot write {file}: {error.strerror}") from error
    return True


def _check(url: str) -> None:
    from pydantic import ValidationError

    from tailfault.workloads.llm.llm import Llm

    try:
        Llm(url=url)
    except ValidationError as error:
        raise BadInput(f"--url {error.errors()[0]['ctx']['error']}") from None
