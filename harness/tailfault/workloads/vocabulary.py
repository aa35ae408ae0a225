"""How text turns into tokens: by the model's own tokenizer, or else by a rule of thumb."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tailfault.errors import BadInput
from tailfault.extras import needing
from tailfault.workloads.files import InputFile
from tailfault.workloads.script import WORD_BYTES
from tailfault.workloads.traffic import Counts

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
    text = file.read_as_utf8().decode()
    try:
        return Tokenizer.from_str(text).compile()
    except Exception as error:  # the library has no class of its own for a bad file
        raise BadInput(
            f"{file.path}: this is not a Hugging Face tokenizer.json ({str(error)[:200]})"
        ) from None
