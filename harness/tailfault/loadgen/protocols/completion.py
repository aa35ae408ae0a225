"""Judges a completion or an embedding that comes in one piece. As for a stream, a 200 proves nothing."""

import json
from typing import Any

from tailfault.loadgen.protocols.chat_stream import ChatStream, Verdict, failure_in
from tailfault.loadgen.protocols.complaints import complaint_in
from tailfault.loadgen.protocols.server_time import timings_ms
from tailfault.records import Outcome

_ANSWER_KEYS = ("content", "tool_calls", "refusal", "reasoning_content", "reasoning")


class WholeCompletion(ChatStream):
    """It has token counts, and no token times."""

    when_cut = Outcome.CONNECTION_LOST

    def __init__(self, embeds: bool) -> None:
        super().__init__()
        self._embeds = embeds
        self._body = bytearray()
        self._has_token = False

    @property
    def ran_out_unseen(self) -> bool:
        return super().ran_out_unseen and not self._has_token

    def feed(self, received: bytes, at_s: float) -> None:
        self._body += received

    def verdict_at_end(self, opening: bytes = b"") -> Verdict:
        body = bytes(self._body)
        if not body.strip():
            return Verdict(Outcome.BAD_RESPONSE, "the answer is empty")
        try:
            problem = self._problem_with(json.loads(body.decode(errors="replace")), body)
        except (ValueError, RecursionError, AttributeError, TypeError):
            problem = f"the answer is not in OpenAI's format: {complaint_in(body)}"
        # The output tokens of something without events are recorded as unknown.
        self.events = 1 if self.usage.output else 0
        return Verdict(Outcome.BAD_RESPONSE, problem) if problem else Verdict(Outcome.OK)

    def _problem_with(self, answer: Any, body: bytes) -> str | None:
        if failure_in(answer):
            return f"the answer is an error: {complaint_in(body)}"
        self._take_usage(answer.get("usage"))
        self.server_ms = timings_ms(answer.get("timings"), "prompt_ms", "predicted_ms")
        if self._embeds:
            vectors = [each.get("embedding") for each in answer.get("data") or ()]
            return None if vectors and all(vectors) else "the answer holds no embedding"
        for choice in answer.get("choices") or ():
            if (reason := choice.get("finish_reason")) in self.FAILED_FINISHES:
                return f'the answer finished with the reason "{reason}"'
            self._finish_reason = reason
            message = choice.get("message") or {}
            self._has_token |= bool(choice.get("text")) or any(map(message.get, _ANSWER_KEYS))
            self._keep(choice, message.get("content"))
        return None if self._has_token else self._with_cause("the answer holds no token")
