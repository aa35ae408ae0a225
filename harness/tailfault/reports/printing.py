"""Writes a document to a terminal. Strings reach Rich only as `Text`, so a name is never read as markup."""

import contextlib
from collections.abc import Iterable, Sequence

import rich.table
from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from tailfault.reports.document import (
    BlankLine,
    Bullets,
    Cell,
    Code,
    Document,
    Heading,
    Leaf,
    Line,
    Paragraph,
    Styled,
    Table,
    TwoLines,
    bold,
    leaves,
)
from tailfault.wording import printable

STYLES = {
    "pass": "green",
    "cleared": "green",
    "better": "green",
    "fail": "bold red",
    "worse": "bold red",
    "blamed": "bold red",
    "coincided": "bold magenta",
    "inconclusive": "yellow",
    "invalid": "yellow",
    "warning": "yellow",
}
"""By verdict."""

WIDE_FROM_COLUMNS = 132


def print_document(console: Console, document: Document, wrap: bool = True) -> None:
    """Without `wrap` a sentence stays on one line, so that a CI log can be searched for it."""
    printer = Printer(console, wrap)
    with contextlib.suppress(OSError):  # after SIGHUP there is no terminal, and the files are still wanted
        for block in leaves(document, "terminal"):
            printer.show(block)


class Printer:
    def __init__(self, console: Console, wrap: bool = True) -> None:
        self._console = console
        self._wrap = wrap

    def show(self, block: Leaf) -> None:
        match block:
            case Heading(text, number=number):
                title = Text.assemble("" if number is None else f"{number}. ", self.text(text), style="bold")
                self._console.print()
                self._console.print(title)
            case Paragraph(text, label):
                line = self.text((bold(label), " ")) + self.text(text) if label else self.text(text)
                self._console.print(line, soft_wrap=not self._wrap)
            case Bullets(sentences):
                self.bullets(sentences)
            case Table():
                self._console.print(self._table(block))
            case Code(lines):
                for command in lines:
                    self._console.print(self.text(f"  {command}"), soft_wrap=True)
            case BlankLine():
                self._console.print()

    def text(self, written: Line | Cell) -> Text:
        """With whatever the terminal would act on, or could not show, spelled out."""
        match written:
            case str():
                encoding = self._console.encoding
                return Text(printable(written).encode(encoding, "backslashreplace").decode(encoding))
            case Styled(text, verdict, weight):
                return Text(self.text(text).plain, f"{weight} {STYLES.get(verdict, '')}".strip())
            case TwoLines(upper, lower):
                return Text.assemble(self.text(upper), "\n", self.text(lower))
            case tuple():
                return Text.assemble(*map(self.text, written))

    def bullets(self, sentences: Iterable[str]) -> None:
        width = max(self._console.width - 2, 1)
        for text in map(self.text, sentences):
            for position, line in enumerate(text.wrap(self._console, width) if self._wrap else [text]):
                line.rstrip()
                self._console.print(Text("  " if position else "- ") + line, soft_wrap=not self._wrap)

    def _table(self, table: Table) -> RenderableType:
        if table.narrow and self._console.width < WIDE_FROM_COLUMNS:
            table = table.narrow
        drawn = blank_table(
            table.titles or [""] * table.text_columns, table.text_columns, table.verdict_column
        )
        drawn.show_header = bool(table.titles)
        for row in table.rows:
            drawn.add_row(*map(self.text, row))
        return Padding(drawn, (0, 0, 1, 2), expand=False) if table.indented else drawn


def blank_table(
    titles: Sequence[str], text_columns: int, verdict_column: int | None = None
) -> rich.table.Table:
    """Text comes first and folds when space is short; figures follow, aligned right and kept whole."""
    table = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, title in enumerate(titles):
        is_text = position < text_columns
        table.add_column(
            Text("\n".join(map(printable, title.split("\n")))),
            justify="left" if is_text else "right",
            overflow="fold",
            no_wrap=not is_text or position == verdict_column,
        )
    return table
