"""`{{stage.field}}` in a pipeline's requests. A worker imports this, so it needs only the standard library.

The controller turns each into a mark that survives URL and JSON encoding and says where it stands. The worker
puts the value in its place, escaped for that place, so an answer can't alter a request's form.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal
from urllib.parse import quote

PLACEHOLDER = re.compile(r"\{\{\s*+((?:[^{}]*[^{}\s])?)\s*+\}\}")

Place = Literal["url", "header", "text", "string", "value"]
"""`string` is within a JSON string, and `value` is in place of a whole one, whatever the value's type."""

_MARK = re.compile(rb'"__tf_(value)_([0-9a-f]+)__"|__tf_(url|header|text|string)_([0-9a-f]+)__')
_LENGTH = re.compile(rb"Content-Length: \d+$")


class Unfilled(Exception):
    """An answer lacks what a later stage needs."""


def marked(text: str, place: Place) -> str:
    return PLACEHOLDER.sub(lambda found: f"__tf_{place}_{found[1].encode().hex()}__", text)


def marked_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: marked_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [marked_json(item) for item in value]
    if isinstance(value, str):
        return marked(value, "value" if PLACEHOLDER.fullmatch(value) else "string")
    return value


def sources_in(request: bytes) -> set[str]:
    """The names before the first dot, in all of a request's marks."""
    return {_reference(found).partition(".")[0] for found in _MARK.finditer(request)}


def filled(request: bytes, sources: Mapping[str, Any]) -> bytes:
    """Fills the marks whose source is given, and leaves the rest."""

    def fill(found: re.Match[bytes]) -> bytes:
        reference = _reference(found)
        if reference.partition(".")[0] not in sources:
            return found[0]
        escape = _ESCAPES[(found[1] or found[3]).decode()]
        return escape(_looked_up(reference, sources)).encode(errors="replace")

    head, _, body = request.partition(b"\r\n\r\n")
    body = _MARK.sub(fill, body)
    return _LENGTH.sub(b"Content-Length: %d" % len(body), _MARK.sub(fill, head)) + b"\r\n\r\n" + body


def _reference(found: re.Match[bytes]) -> str:
    return bytes.fromhex((found[2] or found[4]).decode()).decode()


def field_at(value: Any, path: Sequence[str]) -> Any:
    """What the keys and positions lead to in parsed JSON. Raises LookupError."""
    try:
        for key in path:
            value = value[int(key)] if isinstance(value, list) else value[key]
    except (TypeError, ValueError):
        raise LookupError from None
    return value


def _looked_up(reference: str, sources: Mapping[str, Any]) -> Any:
    source, *path = reference.split(".")
    try:
        return field_at(sources[source], path)
    except LookupError:
        raise Unfilled(f'the answer of {source} has no "{".".join(path)}"') from None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


_ESCAPES: dict[str, Callable[[Any], str]] = {
    "url": lambda value: quote(_as_text(value), safe="", errors="replace"),
    "header": lambda value: "".join(each if each.isprintable() else " " for each in _as_text(value)),
    "text": _as_text,
    "string": lambda value: json.dumps(_as_text(value))[1:-1],
    "value": json.dumps,
}
