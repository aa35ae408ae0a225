"""Makes what a server says about a failure fit to keep: short, on one line, and free of our secrets."""

import json
from collections.abc import Iterable

from tailfault.redaction import REMOVED, text_without_secrets

MAX_MESSAGE_CHARACTERS = 300
_SEARCHED_CHARACTERS = 4000

# Removing every "1" because some header holds one would garble messages and protect nothing.
_SHORTEST_SECRET = 4


def complaint_in(body: bytes) -> str:
    """The message in an error answer, in the shapes that OpenAI, KServe and FastAPI servers give it."""
    text = body.decode(errors="replace")
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return text
    for key in ("error", "detail", "message"):
        if isinstance(found, dict):
            found = found.get(key) or found
    return found if isinstance(found, str) else text


def presentable(message: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            in_json = json.dumps(secret)[1:-1]
            for spelling in (secret, in_json, in_json.replace("/", "\\/")):
                message = message.replace(spelling, REMOVED)
    line = text_without_secrets(" ".join(message.split())[:_SEARCHED_CHARACTERS])
    if len(line) > MAX_MESSAGE_CHARACTERS:
        line = line[: MAX_MESSAGE_CHARACTERS - 3] + "..."
    return line if line.isprintable() else "".join(mark if mark.isprintable() else "?" for mark in line)
