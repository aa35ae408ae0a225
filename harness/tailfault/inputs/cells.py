"""A batch of a table's cells that knows where it came from, so that a bad cell is named with its line.

Cells are Arrow arrays, since a table can have millions of rows. They are text, unless JSON or Parquet has
typed them.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailfault.errors import BadInput
from tailfault.inputs.columns import Layout, Role

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Codes = NDArray[np.int16]

NOTHING = r"(?i)^(?:|-|na|n/a|#n/a|nan|null|none)$"
"""The ways in which a cell says that it has no value."""


class BadCell(Exception):
    """`cause` continues a sentence that begins with the cell's text."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row
        self.cause = cause


@dataclass(frozen=True)
class Batch:
    path: Path
    layout: Layout
    lines: Integers
    """Each row's first line in the file."""
    cells: dict[Role, pa.Array]
    delimiter: str = ""
    """Empty unless the file is CSV."""
    folded: Sequence[int] = ()
    """The first line of each row that goes on over several."""

    def __contains__(self, role: Role) -> bool:
        return role in self.cells

    def __len__(self) -> int:
        return len(self.lines)

    def text(self, role: Role) -> pa.Array:
        """Empty where the file lacks the column."""
        if role not in self:
            return pa.repeat("", len(self))
        with self.reading(role) as cells:
            return cells.cast(pa.string()).fill_null("")

    def matching(self, role: Role, pattern: str) -> Flags:
        return each_distinct(self.text(role), lambda word: bool(re.search(pattern, word))).astype(bool)

    def only(self, rows: Flags) -> "Batch":
        cells = {role: column.filter(pa.array(rows)) for role, column in self.cells.items()}
        return replace(self, lines=self.lines[rows], cells=cells, folded=())

    def followed_by(self, *later: "Batch") -> "Batch":
        batches = (self, *later)
        cells = {role: pa.concat_arrays([each.cells[role] for each in batches]) for role in self.cells}
        return replace(self, lines=np.concatenate([each.lines for each in batches]), cells=cells, folded=())

    @contextmanager
    def reading(self, role: Role) -> Iterator[pa.Array]:
        """Gives a column's cells, and turns a BadCell among them into BadInput with its line."""
        cells, name = self.cells[role], self.layout[role]
        try:
            yield cells
        except BadCell as bad:
            cell = cells[bad.row].as_py()
            shown = f"{cell:.15g}" if isinstance(cell, float) else f"{cell!s:.60}"
            empty = cell in ("", None)
            problem = "is empty; fill it in or remove the row" if empty else f'"{shown}" {bad.cause}'
            raise BadInput(f"{self.path}:{self.lines[bad.row]}: {name:.60} {problem}") from bad
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise BadInput(
                f"{self.path}: {name:.60} holds {cells.type}, which cannot be read as {role}"
            ) from error


def require(holds: pa.Array | Flags, cause: str) -> None:
    rows = np.asarray(holds)
    if not rows.all():
        raise BadCell(int(rows.argmin()), cause)


def matching(cells: pa.Array, pattern: str) -> Flags:
    """Which cells of text hold the pattern, which is in RE2's syntax."""
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def each_distinct(words: pa.Array, meaning: Callable[[str], int]) -> Codes:
    """Python sees each distinct word once, however many rows hold it."""
    encoded = words.dictionary_encode()
    meanings = np.array([meaning(word) for word in encoded.dictionary.to_pylist()], np.int16)
    codes: Codes = meanings[np.asarray(encoded.indices)]
    return codes
