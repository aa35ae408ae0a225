"""Markdown and CSV in which a user's text stays text. Any command's tables can be written with these."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

from tailfault.wording import clipped, printable

Cell = str | int | float | bool | None

_MARKUP = re.compile(
    r"""[\\`*\[\]<>|&~$@#]
    | (?<![^\W_])_ | _(?![^\W_])    # within a word, an underscore is plain
    | :(?=\S) | (?<=www)\.          # GitHub's emoji codes and bare links
    | ^[-+](?=[- ]|$)""",
    re.VERBOSE | re.IGNORECASE,
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
_FORMULA_SIGNS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def markdown_text(text: str) -> str:
    """Safe in a paragraph, a heading, a list item or a table's cell."""
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", printable(clipped(text)).strip()))


def markdown_table(titles: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Escapes every cell. The columns after the first `text_columns` hold figures, and are aligned right."""
    rule = ["---" if position < text_columns else "---:" for position in range(len(titles))]
    head, *body = ([markdown_text(cell) for cell in row] for row in (titles, *rows))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, rule, *body))


def markdown_list(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {markdown_text(sentence)}" for sentence in sentences)


def markdown_code(*lines: str) -> str:
    code = "\n".join(map(printable, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}\n{code}\n{fence}"


def csv_table(titles: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """No data is an empty cell. Text is quoted, and gets a leading `'` where it would run as a formula."""
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([_csv_cell(cell) for cell in row] for row in (titles, *rows))
    return output.getvalue()


def _csv_cell(cell: Cell) -> str | float:
    if cell is None or (isinstance(cell, float) and not math.isfinite(cell)):
        return ""
    if isinstance(cell, bool):
        return str(cell).lower()
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
