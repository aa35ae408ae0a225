"""How many of a stream's tokens came after its first chunk, which is what its time per token divides by.

A closing `usage` counts all that the model wrote: also reasoning that was never sent, and whatever the first
chunk held. Dividing by that makes a slow stream look fast, so it is believed only as far as the text allows.
"""

from typing import Any, NamedTuple, Self

_MAX_COUNT = 2**31 - 1
_FEWEST_BYTES_A_TOKEN = 3.5
"""English has over four. With fewer, the count may include tokens that are not in the text."""
_MOST_BYTES_A_TOKEN = 8
_UNSENT_SHARE = 0.02
"""Of tokens that have no chunk of their own, such as half of a character, beside the one that ends a text."""
_SMALL_OPENING = 0.05
_USUAL_OPENING_CHUNKS = 2


class Usage(NamedTuple):
    """What a server's `usage` says. None is for what it leaves out."""

    output: int | None = None
    input: int | None = None
    cached: int | None = None
    reasoning: int = 0
    reasoning_is_extra: bool = False
    """OpenAI counts reasoning as part of the output, and xAI beside it."""

    @classmethod
    def read(cls, usage: Any) -> Self:
        output, prompt = _count(usage.get("completion_tokens")), _count(usage.get("prompt_tokens"))
        cached = _count((usage.get("prompt_tokens_details") or {}).get("cached_tokens"))
        details = usage.get("completion_tokens_details") or usage
        reasoning = _count(details.get("reasoning_tokens")) or 0
        is_extra = reasoning > (output or 0) or usage.get("total_tokens") == (
            (prompt or 0) + (output or 0) + reasoning
        )
        return cls(output, prompt, cached, reasoning, is_extra)

    def streamed(self, with_reasoning: bool) -> int:
        answer = (self.output or 0) - (0 if self.reasoning_is_extra else self.reasoning)
        return answer + (self.reasoning if with_reasoning else 0)


class Chunks(NamedTuple):
    number: int
    text_bytes: int


def tokens_after(opening: Chunks, whole: Chunks, counted: int) -> float | None:
    """None if it can't be told. The `opening` is the chunks that came together first."""
    later = Chunks(whole.number - opening.number, whole.text_bytes - opening.text_bytes)
    if counted <= whole.number + 1:
        return later.number
    if whole.text_bytes >= _FEWEST_BYTES_A_TOKEN * counted:
        # Chunks hold several tokens. Text tells the opening's share only roughly, so it must be small.
        share = opening.text_bytes / whole.text_bytes
        if share > max(_SMALL_OPENING, _USUAL_OPENING_CHUNKS * opening.number / whole.number):
            return None
        return max(later.number, counted - max(opening.number, share * counted))
    has_few_more = counted <= whole.number * (1 + _UNSENT_SHARE) + 1
    cannot_hold_them = whole.text_bytes < counted and later.text_bytes <= _MOST_BYTES_A_TOKEN * later.number
    return later.number if has_few_more or cannot_hold_them else None


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value <= _MAX_COUNT else None
