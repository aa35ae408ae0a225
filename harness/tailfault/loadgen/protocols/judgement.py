"""How an answer went, in any protocol: its outcome, and what the server said about a failure.

That message is made fit to keep: short, on one line, and free of our secrets.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from tailfault.records import Outcome
from tailfault.redaction import REMOVED, text_without_secrets

CLOSED_UNANSWERED = "the server closed the connection unanswered"

MAX_MESSAGE_CHARACTERS = 300
_SEARCHED_CHARACTERS = 4000

# Removing every "1" because some header holds one would garble messages and protect nothing.
_SHORTEST_SECRET = 4


class AnswerJudgement(NamedTuple):
    outcome: Outcome
    message: str | None = None


OK = AnswerJudgement(Outcome.OK)


def refusal(status: str, said: str = "") -> AnswerJudgement:
    """For a status that was not expected, such as "HTTP 503"."""
    return AnswerJudgement(Outcome.HTTP_ERROR, f"{status}: {said}" if said else status)


def failure_in(answer: Any) -> bool:
    """Whether a parsed JSON object reports an error."""
    return bool(answer.get("error")) or answer.get("object") == "error"


def error_message_in(body: bytes) -> str:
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
