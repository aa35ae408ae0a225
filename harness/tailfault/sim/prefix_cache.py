"""Prompts as the simulator sees them, and its memory of their beginnings.

A repeated prompt skips prefill on real servers, which flatters any load test that reuses its prompts.
"""

from collections import OrderedDict
from dataclasses import dataclass

BLOCK_CHARACTERS = 128
LONGEST_TOKEN_CHARACTERS = 8


@dataclass(frozen=True)
class Prompt:
    tokens: int
    characters: int
    blocks: tuple[int, ...]
    """A hash for each whole block, which covers all the text before it too."""

    @classmethod
    def of(cls, text: str) -> "Prompt":
        """A word is a token; text with few spaces is counted by its length."""
        blocks = []
        chain = 0
        for end in range(BLOCK_CHARACTERS, len(text) + 1, BLOCK_CHARACTERS):
            chain = hash((chain, text[end - BLOCK_CHARACTERS : end]))
            blocks.append(chain)
        tokens = max(len(text.split()), len(text) // LONGEST_TOKEN_CHARACTERS, 1)
        return cls(tokens, len(text), tuple(blocks))


class PrefixCache:
    """Forgets the least recently used prompts, from their ends backwards."""

    def __init__(self, capacity_blocks: int = 50_000) -> None:
        self._capacity_blocks = capacity_blocks
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def known_tokens(self, prompt: Prompt) -> int:
        """Never the whole prompt: its last token is always read."""
        known = 0
        while known < len(prompt.blocks) and prompt.blocks[known] in self._blocks:
            known += 1
        tokens = prompt.tokens * known * BLOCK_CHARACTERS // max(prompt.characters, 1)
        return min(tokens, prompt.tokens - 1)

    def remember(self, prompt: Prompt) -> None:
        for block in reversed(prompt.blocks):
            self._blocks[block] = None
            self._blocks.move_to_end(block)
        while len(self._blocks) > self._capacity_blocks:
            self._blocks.popitem(last=False)
