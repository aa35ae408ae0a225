"""Follows one streamed chat completion: when its tokens came, how many, and whether it ended well.

An HTTP 200 says nothing about a stream, which can still be empty, cut short or carry an error.
This module reads no clock and no socket: it is given bytes and the time at which they arrived.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tailfault.loadgen.complaints import complaint_in
from tailfault.loadgen.gaps import TokenTimes
from tailfault.loadgen.server_time import timings_ms
from tailfault.loadgen.sse import MAX_EVENT_BYTES, EventReader, EventTooLarge
from tailfault.records import Outcome

_decode_json = json.JSONDecoder().raw_decode
_MAX_COUNT = 2**31 - 1

_SOME_TEXT = rb'(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}){1,1000}+'
_is_text = re.compile(_SOME_TEXT).fullmatch
_find_text = re.compile(rb'"(?:content|reasoning|reasoning_content|text)": ?"(%b)"' % _SOME_TEXT).search


class Verdict(NamedTuple):
    outcome: Outcome
    message: str | None = None


class ChatStream:
    FAILED_FINISHES = ("error", "abort")
    when_cut = Outcome.STREAM_CUT

    def __init__(self, edges_s: Sequence[float] = ()) -> None:
        self.times = TokenTimes(edges_s)
        self.first_answer_s: float | None = None
        self.counted_tokens: int | None = None
        """The output tokens by the server's `usage`."""
        self.input_tokens: int | None = None
        self.cached_tokens: int | None = None
        self.server_ms: float | None = None
        """The server's own time by the body: to the first token of a stream, or for all of a whole answer."""
        self.said: list[str] | None = None
        """Gathers the answer's text, if it is set to a list."""
        self.events = 0
        self.verdict: Verdict | None = None
        """Set once the stream itself has said how it ends, at `ended_s`. What follows is ignored."""
        self.ended_s = 0.0
        self._finished = False
        self._reader = EventReader()
        self._around_text: tuple[bytes, bytes] | None = None
        """The last bytes fed, either side of their text, if they were one token and nothing else."""

    @property
    def first_token_s(self) -> float | None:
        return self.times.first_s if self.times.chunks else None

    @property
    def last_token_s(self) -> float | None:
        return self.times.last_s if self.times.chunks else None

    @property
    def max_gap_s(self) -> float | None:
        return self.times.longest_s

    @property
    def output_tokens(self) -> int:
        return self.counted_tokens or self.times.chunks

    @property
    def tpot_s(self) -> float | None:
        if not self.times.chunks or self.output_tokens < 2:
            return None
        return (self.times.last_s - self.times.first_s) / (self.output_tokens - 1)

    def feed(self, received: bytes, at_s: float) -> None:
        """Most chunks differ from the one before only in their text, and need no parsing to be a token."""
        if self._around_text:
            before, after = self._around_text
            if (
                received.startswith(before)
                and received.endswith(after)
                and _is_text(received, len(before), len(received) - len(after))
            ):
                self.events += 1
                self.times.token(at_s)
                return
            self._around_text = None
        if self.verdict:
            return
        began_clean = self._reader.between_events
        one_more = (self.events + 1, self.times.chunks + 1)
        self._parse(received, at_s)
        is_plain = (self.events, self.times.chunks) == one_more and not self.verdict and self.said is None
        if is_plain and began_clean and self._reader.between_events and (text := _find_text(received)):
            self._around_text = received[: text.start(1)], received[text.end(1) :]

    def _parse(self, received: bytes, at_s: float) -> None:
        try:
            for kind, data in self._reader.feed(received):
                self.events += 1
                self.verdict = self._take_event(kind, data, at_s)
                if self.verdict:
                    break
        except EventTooLarge:
            self.verdict = Verdict(Outcome.BAD_RESPONSE, f"an event is over {MAX_EVENT_BYTES:,} bytes long")
        self.ended_s = at_s

    def verdict_at_end(self, opening: bytes = b"") -> Verdict:
        """How it went, given that the server has ended in good order an answer with this `opening`."""
        if not self.events and opening.lstrip().startswith((b"{", b"<")):
            return Verdict(Outcome.BAD_RESPONSE, f"the answer is not a stream: {complaint_in(opening)}")
        if self.verdict:
            return self.verdict
        if self._finished or not self.events:
            return self._complete()
        return Verdict(Outcome.STREAM_CUT, "the stream ended with no finish reason and no [DONE]")

    def _complete(self) -> Verdict:
        if self.times.chunks:
            return Verdict(Outcome.OK)
        return Verdict(Outcome.STREAM_EMPTY, "the stream ended without a token")

    def _take_event(self, kind: bytes, data: bytes, at_s: float) -> Verdict | None:
        if kind == b"error":
            return Verdict(Outcome.STREAM_ERROR, complaint_in(data))
        text = data.decode(errors="replace").strip()
        if text == "[DONE]":
            return self._complete()
        if not text or kind == b"ping":
            return None
        try:
            chunk, end = _decode_json(text)
            if end == len(text):
                return self._take_chunk(chunk, data, at_s)
        except (ValueError, RecursionError, AttributeError, TypeError):
            pass  # not JSON, or JSON of another shape
        return Verdict(Outcome.BAD_RESPONSE, f"an event is not a chat completion chunk: {text}")

    def _take_chunk(self, chunk: Any, data: bytes, at_s: float) -> Verdict | None:
        if failure_in(chunk):
            return Verdict(Outcome.STREAM_ERROR, complaint_in(data))
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            if delta.get("content") or delta.get("tool_calls") or delta.get("refusal") or choice.get("text"):
                self.times.token(at_s)
                if self.first_answer_s is None:
                    self.first_answer_s = at_s
                if self.said is not None:
                    self._keep(choice, delta.get("content"))
            elif delta.get("reasoning_content") or delta.get("reasoning"):
                self.times.token(at_s)
            if reason := choice.get("finish_reason"):
                if reason in self.FAILED_FINISHES:
                    return Verdict(Outcome.STREAM_ERROR, f'the stream finished with the reason "{reason}"')
                self._finished = True
        self._take_usage(chunk.get("usage"))
        if "timings" in chunk:
            self.server_ms = timings_ms(chunk["timings"], "prompt_ms")
        return None

    def _keep(self, choice: Any, content: object) -> None:
        if self.said is not None and isinstance(content, str) and not choice.get("index"):
            self.said.append(content)

    def _take_usage(self, usage: Any) -> None:
        if usage:
            self.counted_tokens = _count(usage.get("completion_tokens"))
            self.input_tokens = _count(usage.get("prompt_tokens"))
            self.cached_tokens = _count((usage.get("prompt_tokens_details") or {}).get("cached_tokens"))


def failure_in(chunk: Any) -> bool:
    return bool(chunk.get("error")) or chunk.get("object") == "error"


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value <= _MAX_COUNT else None
