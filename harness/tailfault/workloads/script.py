"""The bytes of every request, encoded ahead of the run so that a worker only has to pick and send.

A worker imports this module, so it needs only the standard library. Columns hold one number per request.
"""

import base64
from array import array
from dataclasses import dataclass
from typing import Any

_TAG = b"[%08x] "

# Multiplying by an odd number is one-to-one modulo 2**32, and this one changes a tag's first digit too.
_SCATTER = 0x9E3779B1


def with_body(head: bytes, body: bytes) -> bytes:
    return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)


def to_text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def to_column(text: str, typecode: str = "I") -> "array[Any]":
    return array(typecode, base64.b64decode(text))


@dataclass(frozen=True, repr=False)
class FixedScript:
    """Each request is one of a few whole messages."""

    messages: tuple[bytes, ...]
    choice: "array[int]"

    def request(self, index: int, salt: int = 0) -> bytes:
        return self.messages[self.choice[index]]

    def to_message(self) -> dict[str, Any]:
        return {
            "kind": "fixed",
            "messages": [to_text(message) for message in self.messages],
            "choice": to_text(self.choice.tobytes()),
        }


@dataclass(frozen=True, repr=False)
class ChatScript:
    """Each request wraps a stretch of `text`, which is already escaped for JSON."""

    head: bytes
    opening: bytes
    """The body up to the prompt's opening quote."""
    text: bytes
    start: "array[int]"
    stop: "array[int]"
    max_tokens: "array[int]"
    tagged: bool
    """Each prompt opens with a tag of its own, so that no prefix cache can answer it."""

    def request(self, index: int, salt: int = 0) -> bytes:
        """`salt` changes the tags and nothing else: a server's cache outlives a run, and a seed repeats."""
        tag = _TAG % ((salt + index) * _SCATTER % 2**32) if self.tagged else b""
        prompt = self.text[self.start[index] : self.stop[index]]
        body = b'%b%b%b"}],"max_tokens":%d}' % (self.opening, tag, prompt, self.max_tokens[index])
        return with_body(self.head, body)

    def to_message(self) -> dict[str, Any]:
        return {
            "kind": "chat",
            "parts": [to_text(part) for part in (self.head, self.opening, self.text)],
            "columns": [to_text(column.tobytes()) for column in (self.start, self.stop, self.max_tokens)],
            "tagged": self.tagged,
        }


Script = FixedScript | ChatScript


def script_from_message(message: dict[str, Any]) -> Script:
    if message["kind"] == "fixed":
        return FixedScript(tuple(map(base64.b64decode, message["messages"])), to_column(message["choice"]))
    head, opening, text = map(base64.b64decode, message["parts"])
    start, stop, max_tokens = map(to_column, message["columns"])
    return ChatScript(head, opening, text, start, stop, max_tokens, message["tagged"])
