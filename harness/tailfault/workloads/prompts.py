"""The text that chat requests carry: the user's prompt file, or filler made to a number of tokens."""

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tailfault.errors import BadInput
from tailfault.workloads.files import InputFile
from tailfault.workloads.traffic import Counts

MAX_PROMPT_FILE_BYTES = 64_000_000
MAX_TOKENS = 2_000_000
BYTES_PER_TOKEN = 4

_KEYS = ("prompt", "turns", "text", "question", "input")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_LOOKS_LIKE_JSON = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_BETWEEN_RECORDS = re.compile(r"[\s,]*")

# Common words of three letters: with its space, each is four bytes and, to most tokenizers, one token.
_FILLER = (
    "the and for are but not you all any can had her was one our out day get has him his how man new now old "
    "see two way who boy did its let put say she too use air arm art bag bed box bus car cat cup dog ear egg "
    "eye far few fit fly fun gas hat hot ice job key law leg low map net oil pay red run sea set sky sun top"
)
_FILLER_STARTS = 4096


@dataclass(frozen=True, eq=False)
class Prompts:
    """Prompt number n is `text[start[n]:stop[n]]`, escaped for JSON."""

    text: bytes
    start: Counts
    stop: Counts
    tokens: Counts
    """Approximate: no tokenizer is consulted."""

    def __len__(self) -> int:
        return len(self.start)


def generate_prompts(tokens: Counts, random: np.random.Generator) -> Prompts:
    words = np.array([f"{word} " for word in _FILLER.split()], dtype="S4")
    text = random.choice(words, int(tokens.max()) + _FILLER_STARTS).tobytes()
    start = random.integers(0, _FILLER_STARTS, len(tokens)) * BYTES_PER_TOKEN
    return Prompts(text, start, start + tokens * BYTES_PER_TOKEN - 1, tokens)


def read_prompts(path: Path) -> Prompts:
    return _read_prompts(InputFile.at(path, MAX_PROMPT_FILE_BYTES))


@functools.lru_cache(maxsize=8)
def _read_prompts(file: InputFile) -> Prompts:
    suffix = file.path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        raise BadInput(f"{file.path}: prompts are not read from tables; use one a line in .txt or .jsonl")
    text = file.read_as_utf8().decode()
    if suffix in _JSON_SUFFIXES or _LOOKS_LIKE_JSON.match(text):
        prompts = list(_json_prompts(file.path, text))
    else:
        prompts = [line.strip() for line in text.split("\n") if line.strip()]
    if not prompts:
        raise BadInput(f"{file.path}: there is no prompt in this file; write one a line")
    escaped = [json.dumps(prompt, ensure_ascii=False)[1:-1].encode(errors="replace") for prompt in prompts]
    lengths = np.array([len(prompt) for prompt in escaped], dtype=np.int64)
    stop = np.cumsum(lengths)
    return Prompts(b"".join(escaped), stop - lengths, stop, -(-lengths // BYTES_PER_TOKEN))


def _json_prompts(path: Path, text: str) -> Iterator[str]:
    """Takes records one after another, so JSON Lines, indented records and one array all read alike."""
    decoder = json.JSONDecoder()
    position, end = 0, len(text.rstrip())
    if text.lstrip().startswith("[") and text.endswith("]", 0, end):
        position, end = text.index("[") + 1, end - 1

    def complaint(cause: str) -> BadInput:
        line = text.count("\n", 0, position) + 1
        return BadInput(f"{path}:{line}: {cause}")

    while (gap := _BETWEEN_RECORDS.match(text, position)) and (position := gap.end()) < end:
        try:
            record, following = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            cause = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else "Too large"
            raise complaint(f'this is not JSON ({cause}); write a line as {{"prompt": "..."}}') from error
        prompt = _prompt_in(record)
        if not prompt:
            raise complaint(f"this record has no prompt; put its text under one of {', '.join(_KEYS)}")
        yield prompt
        position = following


def _prompt_in(record: object) -> str | None:
    """Of an MT-bench question, the first turn."""
    if isinstance(record, dict):
        fields = {key.strip().lower(): value for key, value in record.items()}
        record = next((fields[key] for key in _KEYS if key in fields), None)
        if isinstance(record, list) and record:
            record = record[0]
    return record if isinstance(record, str) and record.strip() else None
