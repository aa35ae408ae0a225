"""The manual as data: its pages, and their blocks, inline code, links and anchors, each with its place."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "harness/tailfault"
REFERENCE = ROOT / "docs/reference"
EXAMPLE_PLUGIN = ROOT / "docs/example_plugin"


def _short_name(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


@dataclass(frozen=True)
class Code:
    page: Path
    line: int
    language: str | None
    """None for inline code."""
    text: str

    def __str__(self):
        return f"{_short_name(self.page)}:{self.line}"


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return _short_name(self.path)

    @cached_property
    def blocks(self):
        return [
            Code(self.path, token.map[0] + 1, token.info.strip(), token.content)
            for token in self._tokens
            if token.type in ("fence", "code_block")
        ]

    @cached_property
    def spans(self):
        """The line is that on which the paragraph or the table's row begins."""
        return [
            Code(self.path, line, None, part.content)
            for line, part in self._inline_parts
            if part.type == "code_inline"
        ]

    @cached_property
    def links(self):
        targets = (part.attrs.get("href") or part.attrs.get("src") for _, part in self._inline_parts)
        return [target for target in targets if target]

    @cached_property
    def anchors(self):
        """As GitHub makes them from headings."""
        seen, anchors = Counter(), set()
        for opening, heading in zip(self._tokens, self._tokens[1:], strict=False):
            if opening.type == "heading_open":
                words = "".join(part.content for part in heading.children).lower()
                anchor = re.sub(r"[^\w\- ]", "", words).replace(" ", "-")
                anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
                seen[anchor] += 1
        return anchors

    @cached_property
    def _tokens(self):
        return MarkdownIt("commonmark").enable("table").parse(self.path.read_text(encoding="utf-8"))

    @property
    def _inline_parts(self):
        return [(token.map[0] + 1, part) for token in self._tokens for part in token.children or ()]


README = Page(ROOT / "README.md")
PAGES = {page.path: page for page in (README, *map(Page, sorted(ROOT.glob("docs/**/*.md"))))}
BLOCKS = [block for page in PAGES.values() for block in page.blocks]
SPANS = [span for page in PAGES.values() for span in page.spans]


def blocks_in(language):
    return [block for block in BLOCKS if block.language == language]
