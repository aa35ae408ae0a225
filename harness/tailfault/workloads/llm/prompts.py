"""The text that LLM requests carry, from the user's file or as filler, and how its tokens are counted."""

import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from tailfault.errors import BadInput
from tailfault.inputs.files import InputFile
from tailfault.installation import needing
from tailfault.workloads.prompt_files import ChatMessage, PromptFile
from tailfault.workloads.script import ROLES, WORD_BYTES, Messages
from tailfault.workloads.traffic import Counts, PrefixBlocks, column

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

MAX_TOKENIZER_BYTES = 128_000_000

# Common words of three letters: with its space, each is four bytes and, to most tokenizers, one token.
_WORDS = (
    "the and for are but not you all any can had her was one our out day get has him his how man new now old "
    "see two way who boy did its let put say she too use air arm art bag bed box bus car cat cup dog ear egg "
    "eye far few fit fly fun gas hat hot ice job key law leg low map net oil pay red run sea set sky sun top"
)
_FEWEST_WORDS = 16
_TEXTS_AT_ONCE = 1000
_FILLER_STARTS = 4096


@dataclass(frozen=True)
class Vocabulary:
    words: tuple[str, ...] = tuple(_WORDS.split())
    """What filler is made of, at one token each."""
    special_tokens: int = 0
    """How many the tokenizer puts around any text."""
    tokenizer: "CompiledTokenizer | None" = None

    def count(self, texts: Sequence[str]) -> Counts:
        if self.tokenizer is None:
            return np.array([-(-len(text.encode()) // WORD_BYTES) for text in texts], dtype=np.int64)
        counts: list[int] = []
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            some = texts[first : first + _TEXTS_AT_ONCE]
            encoded = self.tokenizer.encode_batch(
                some, add_special_tokens=False, padding=None, truncation=None
            )
            counts += map(len, encoded)
        return np.array(counts, dtype=np.int64)

    def filler(self, tokens: int, random: np.random.Generator) -> bytes:
        """Each word has a space after it."""
        return random.choice(np.array([f"{word} " for word in self.words], dtype="S4"), tokens).tobytes()


def read_vocabulary(path: Path | None) -> Vocabulary:
    if path is None:
        return Vocabulary()
    return _read_vocabulary(
        InputFile.at(path / "tokenizer.json" if path.is_dir() else path, MAX_TOKENIZER_BYTES)
    )


@functools.lru_cache(maxsize=4)
def _read_vocabulary(file: InputFile) -> Vocabulary:
    tokenizer = _load_tokenizer(file)
    whole = Vocabulary(tokenizer=tokenizer)
    alone = whole.count(whole.words)
    in_company = whole.count([f"{word} {word} {word}" for word in whole.words])
    words = tuple(np.array(whole.words)[(alone == 1) & (in_company == 3)].tolist())
    # Some tokenizers merge across spaces, so every word is tried after every other.
    pairs = " ".join(f"{first} {second}" for first in words for second in words)
    if len(words) < _FEWEST_WORDS or whole.count([pairs])[0] != 2 * len(words) ** 2:
        raise BadInput(
            f"{file.path}: this tokenizer does not read short English words as one token each, so prompts "
            "can't be built to an exact size; remove `tokenizer`"
        )
    special_tokens = len(tokenizer.encode(words[0], padding=None, truncation=None)) - 1
    return Vocabulary(words, special_tokens, tokenizer)


def _load_tokenizer(file: InputFile) -> "CompiledTokenizer":
    with needing("tokenizer", f"{file.path}: reading a tokenizer"):
        from tokenizers import CompiledTokenizer, Tokenizer  # noqa: F401 (older releases lack the first)
    text = file.read_text()
    try:
        return Tokenizer.from_str(text).compile()
    except Exception as error:  # the library has no class of its own for a bad file
        raise BadInput(
            f"{file.path}: this is not a Hugging Face tokenizer.json ({str(error)[:200]})"
        ) from None


@dataclass(frozen=True, eq=False)
class Prompts:
    """`openers` lists messages. Every other array has one number for each message."""

    text: bytes
    messages: Messages
    openers: Counts
    """Those that can begin a conversation."""
    tokens: Counts
    """With those of the messages that it follows."""
    next_turn: Counts
    """-1 where a conversation ends."""
    answer_tokens: Counts
    """Of the data set's answer, or 0."""
    max_tokens: Counts
    """As the file asks, or 0."""
    fields: tuple[str, ...] = ("{}",)
    """What `messages.opening` chooses among, as JSON."""


def generate_prompts(tokens: Counts, vocabulary: Vocabulary, random: np.random.Generator) -> Prompts:
    text = vocabulary.filler(int(tokens.max(initial=0)) + _FILLER_STARTS, random)
    first_word = random.integers(0, _FILLER_STARTS, len(tokens))
    return _of_filler(text, first_word, tokens, np.arange(len(tokens) + 1), tokens)


def prompts_from_blocks(
    tokens: Counts, blocks: PrefixBlocks, vocabulary: Vocabulary, random: np.random.Generator
) -> Prompts:
    """Blocks with one id get one text. What a row's ids don't cover is filler of its own."""
    size = blocks.block_tokens
    named = np.minimum(np.diff(blocks.offsets), -(-tokens // size))
    spans = named + (tokens > named * size)
    first_span = np.concatenate(([0], np.cumsum(spans)))
    row = np.repeat(np.arange(len(tokens)), spans)
    position = np.arange(len(row)) - first_span[row]
    is_named = position < named[row]
    left = tokens[row] - position * size
    words = np.where(is_named, np.minimum(left, size), left)

    # Random words read from two different places soon differ, so each block needs only its own start.
    ids = blocks.ids[(blocks.offsets[row] + position)[is_named]]
    first_word = len(ids) + row
    first_word[is_named] = np.unique(ids, return_inverse=True)[1]
    text = vocabulary.filler(int((first_word + words).max()), random)
    return _of_filler(text, first_word, words, first_span, tokens)


def _of_filler(text: bytes, first_word: Counts, words: Counts, first_span: Counts, tokens: Counts) -> Prompts:
    start, stop = first_word * WORD_BYTES, (first_word + words) * WORD_BYTES
    stop[first_span[1:] - 1] -= 1  # a closing space would be a token
    each = np.arange(len(tokens))
    nothing = np.zeros_like(each)
    plain = column(nothing)
    messages = Messages(column(start), column(stop), column(first_span), plain, plain, plain, plain)
    return Prompts(text, messages, each, tokens, np.roll(each, 1), nothing, nothing)


@functools.lru_cache(maxsize=4)
def prompts_from_file(file: PromptFile, vocabulary: Vocabulary, most_turns: int) -> Prompts:
    """A link to another message is its number plus one, as `Messages` keeps it."""
    said: list[ChatMessage] = []
    links: list[tuple[int, int, int, int, int]] = []
    openers = []
    fields = {"{}": 0}

    def add(message: ChatMessage, follows: int = 0, stand_in: int = 0, next_turn: int = 0) -> int:
        said.append(message)
        opening = fields.setdefault(dialogue.fields, len(fields))
        links.append((follows, stand_in, next_turn, opening, dialogue.max_tokens))
        return len(said)

    for dialogue in file.dialogues:
        preamble = later = 0
        for message in dialogue.preamble:
            preamble = add(message, preamble)
        for number, turn in reversed(list(enumerate(dialogue.turns[:most_turns]))):
            answer = add(ChatMessage("assistant", turn.answer)) if turn.answer and later else 0
            later = add(ChatMessage("user", turn.prompt), 0 if number else preamble, answer, later)
        openers.append(later - 1)

    follows, stand_in, next_turn, opening, max_tokens = np.array(links, dtype=np.int64).T
    tokens = vocabulary.count([message.text for message in said])
    for follower in np.flatnonzero(follows):
        tokens[follower] += tokens[follows[follower] - 1]
    escaped = [json.dumps(message.text, ensure_ascii=False)[1:-1].encode() for message in said]
    edges = np.cumsum([0, *map(len, escaped)])
    roles = [ROLES.index(message.role.encode()) for message in said]
    columns: tuple[ArrayLike, ...] = (
        edges[:-1],
        edges[1:],
        np.arange(len(edges)),
        roles,
        follows,
        stand_in,
        opening,
    )
    return Prompts(
        text=b"".join(escaped),
        messages=Messages(*map(column, columns)),
        openers=np.array(openers),
        tokens=tokens,
        next_turn=next_turn - 1,
        answer_tokens=np.where(stand_in > 0, tokens[stand_in - 1], 0),
        max_tokens=max_tokens,
        fields=tuple(fields),
    )
