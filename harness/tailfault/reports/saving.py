"""Writes a report whole or not at all, so that a reader never finds half of one."""

import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from tailfault.errors import EnvironmentFailure
from tailfault.store.layout import whole_or_not_at_all

_ACTS_WHEN_PRINTED = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def json_text(result: BaseModel, indent: int | None = 2) -> str:
    """JSON must escape only the lowest control codes, and the others would act on a terminal too."""
    text = result.model_dump_json(indent=indent)
    return _ACTS_WHEN_PRINTED.sub(lambda found: f"\\u{ord(found[0]):04x}", text) + "\n"


def save(path: Path, content: str | bytes | Iterable[str], advice: str = "") -> None:
    """`advice` ends the message, if the file cannot be written."""
    parts = [content] if isinstance(content, str | bytes) else content
    try:
        with whole_or_not_at_all(path) as draft, draft.open("wb") as file:
            file.writelines(part.encode() if isinstance(part, str) else part for part in parts)
    except OSError as error:
        problem = f"could not write {path}: {error.strerror or error}"
        raise EnvironmentFailure(f"{problem}; {advice}" if advice else problem) from error
