"""Cuts a CSV or JSON Lines table into batches of cells, each row with its line, in little memory.

Arrow parses a piece of the file in which every line is one well-formed row. Any other piece is read again
line by line, which is slower, and says what is wrong and where.
"""

import contextlib
import csv
import functools
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.json as arrow_json

from tailfault.errors import BadInput
from tailfault.inputs.cells import Batch, Integers
from tailfault.inputs.columns import Layout, Role
from tailfault.inputs.files import MAX_LINE_BYTES, InputFile, Piece, as_typed

_DELIMITERS = ",;\t|"
_PADDING = ' \t\u00a0"'
_TITLE_LINES = 50
_SAMPLED_RECORDS = 1000
_HEADER_BYTES = 100_000
_LOOSE_CELL_CHARACTERS = 200
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")
"""A spreadsheet's errors begin with the same mark."""


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


class ColumnMatcher(Protocol):
    """A `Naming`, or something that chooses among several."""

    def matches(self, names: list[str]) -> dict[Role, list[str]]: ...

    def layout(self, names: list[str], place: str) -> Layout: ...


def open_table(file: InputFile, columns: ColumnMatcher) -> "Table":
    top = list(itertools.islice(first_lines(file), _SAMPLED_RECORDS))
    opening = b"".join(b"".join(top[:_TITLE_LINES])[:_HEADER_BYTES].split())
    if opening.startswith(b"[{"):
        raise BadInput(f"{file.path}: this is one JSON array; write an object a line, as `jq -c '.[]'` does")
    if opening.startswith(b"{") or any(text.startswith(b'{"') for text in top[:2]):
        return JsonTable.sampled(file, top, columns)
    return CsvTable.headed(file, top, columns)


@dataclass(frozen=True, eq=False)
class CsvTable:
    file: InputFile
    positions: dict[Role, int]
    """Where each role's column is among `names`."""
    names: list[str]
    delimiter: str
    header_line: int

    _skips_spaces: ClassVar[bool] = False

    @classmethod
    def headed(cls, file: InputFile, top: list[bytes], columns: ColumnMatcher) -> "CsvTable":
        """The header is the first of the lines that name the most columns that we know."""
        best, best_score = Header(1, ",", []), (0, False)
        for header in cls.possible_headers(text[:_HEADER_BYTES].decode(errors="replace") for text in top):
            score = len(columns.matches(header.names)), sum(map(bool, header.names)) > 1
            if score > best_score or not best.names:
                best, best_score = header, score
        layout = columns.layout(best.names, f"{file.path}:{best.line}")
        positions = {role: best.names.index(name) for role, name in layout.items()}
        return cls(file, positions, best.names, best.delimiter, best.line)

    @classmethod
    def possible_headers(cls, top: Iterable[str]) -> Iterator[Header]:
        """Each of a file's first lines, split at each delimiter in turn, since titles may come first."""
        for line, text in enumerate(itertools.islice(top, _TITLE_LINES), 1):
            for delimiter in _DELIMITERS:
                yield Header(line, delimiter, cls._names_in(text, delimiter))

    @functools.cached_property
    def layout(self) -> Layout:
        return {role: self.names[position] for role, position in self.positions.items()}

    def batches(self, roles: Sequence[Role] | None = None, wanted: Integers | None = None) -> Iterator[Batch]:
        """With the time and `roles`, or else all. It may leave out batches that hold no `wanted` line."""
        positions = (
            self.positions if roles is None else {role: self.positions[role] for role in ("time", *roles)}
        )
        unfinished: Piece | None = None
        for piece in self.file.pieces():
            if unfinished:
                if len(unfinished.text) > MAX_LINE_BYTES:
                    break
                first_line, lines, text = unfinished
                piece = Piece(first_line, lines + piece.lines, text + piece.text)
            piece = _from_line(piece, self.header_line + 1)
            if not piece.lines or piece.text.isspace() or not (_holds(piece, wanted) or b'"' in piece.text):
                continue
            batch, unfinished = self._at_once(piece, positions), None
            if batch is None:
                batch, unfinished = self._line_by_line(piece, positions)
            if len(batch):
                yield batch
        if unfinished:
            raise BadInput(f"{self.file.path}:{unfinished.first_line}: a quote in this row is never closed")

    @staticmethod
    def _names_in(text: str, delimiter: str) -> list[str]:
        return [cell.strip(_PADDING + "\n") for cell in next(csv.reader([text], delimiter=delimiter))]

    def _at_once(self, piece: Piece, positions: dict[Role, int]) -> Batch | None:
        names = [str(position) for position in range(len(self.names))]
        wanted = dict.fromkeys(map(str, positions.values()), pa.string())
        # The extra empty line is a row of its own, unless a quote is still open.
        text = piece.text + b"\n"
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(text),
                arrow_csv.ReadOptions(use_threads=False, column_names=names, block_size=len(text) + 1),
                arrow_csv.ParseOptions(delimiter=self.delimiter, ignore_empty_lines=False),
                arrow_csv.ConvertOptions(column_types=wanted, include_columns=list(wanted)),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows != piece.lines + 1:
            return None
        cells = {role: _trimmed(table[str(at)].combine_chunks()[:-1]) for role, at in positions.items()}
        if pc.min(pc.binary_length(cells["time"])).as_py() == 0:
            return None
        return Batch(self.file.path, self.layout, _lines_of(piece), cells, self.delimiter)

    def _line_by_line(self, piece: Piece, positions: dict[Role, int]) -> tuple[Batch, Piece | None]:
        """The batch, and the last lines if they stop inside a quoted cell."""
        csv.field_size_limit(max(csv.field_size_limit(), 4 * MAX_LINE_BYTES))
        text = io.StringIO(self._text_of(piece) + "\n")
        reader = csv.reader(text, delimiter=self.delimiter, skipinitialspace=self._skips_spaces)
        lines: list[int] = []
        folded: list[int] = []
        cells: dict[Role, list[str]] = {role: [] for role in positions}
        unfinished, next_line = None, piece.first_line
        for row in reader:
            line, next_line = next_line, piece.first_line + reader.line_num
            if reader.line_num > piece.lines and row:
                unfinished = _from_line(piece, line)
            elif self._holds_data(row):
                if not self._fits_the_header(row):
                    raise self._wrong_width(row, line)
                lines.append(line)
                if next_line > line + 1:
                    folded.append(line)
                for role, position in positions.items():
                    cells[role].append(row[position])
        arrays = {role: self._as_array(column) for role, column in cells.items()}
        batch = Batch(self.file.path, self.layout, np.array(lines, np.int64), arrays, self.delimiter, folded)
        return batch, unfinished

    def _text_of(self, piece: Piece) -> str:
        return piece.text.decode()

    def _holds_data(self, row: list[str]) -> bool:
        return bool("".join(row).strip(_PADDING + _DELIMITERS))

    def _fits_the_header(self, row: list[str]) -> bool:
        return len(row) == len(self.names)

    def _as_array(self, cells: list[str]) -> pa.Array:
        return _trimmed(pa.array(cells, pa.string()))

    def _wrong_width(self, row: list[str], line: int) -> BadInput:
        cells = "1 cell" if len(row) == 1 else f"{len(row)} cells"
        problem = f"this row has {cells} and the header has {len(self.names)}"
        return BadInput(f"{self.file.path}:{line}: {problem}; mend or remove it")


class LooseCsvTable(CsvTable):
    """CSV as a script appends to it, or as it is pasted from a terminal.

    It may have comments, colours, its header again, spaces before quotes and empty cells at a row's end.
    """

    _skips_spaces = True

    @staticmethod
    def _names_in(text: str, delimiter: str) -> list[str]:
        cells = next(csv.reader([text.lstrip("# ")], delimiter=delimiter, skipinitialspace=True))
        return [cell.strip() for cell in cells]

    def _at_once(self, piece: Piece, positions: dict[Role, int]) -> None:
        """Arrow would take a comment or a repeated header for a row."""

    def _text_of(self, piece: Piece) -> str:
        return as_typed(piece.text.decode())

    def _holds_data(self, row: list[str]) -> bool:
        return bool("".join(row).strip()) and not _COMMENT.match(row[0]) and row != self.names

    def _fits_the_header(self, row: list[str]) -> bool:
        width = len(self.names)
        return len(row) >= width and not any(map(str.strip, row[width:]))

    def _as_array(self, cells: list[str]) -> pa.Array:
        unwrapped = [cell.replace("\n", "")[:_LOOSE_CELL_CHARACTERS] for cell in cells]
        return pc.utf8_trim_whitespace(pa.array(unwrapped, pa.string()))


@dataclass(frozen=True, eq=False)
class JsonTable:
    file: InputFile
    layout: Layout
    kinds: dict[str, pa.DataType]
    """The fields that the first records give as text, or as true and false."""

    @classmethod
    def sampled(cls, file: InputFile, top: list[bytes], columns: ColumnMatcher) -> "JsonTable":
        records = [json_record(file, line, text) for line, text in enumerate(top, 1) if text.strip()]
        names = list(dict.fromkeys(itertools.chain.from_iterable(records)))
        values = [each for record in records for each in record.items()]
        layout = columns.layout(names, f"{file.path}:1")
        # Anywhere else, true must be refused and not read as 1.
        flags = {layout.get(role) for role in ("ok", "failed", "error")}
        kinds = {name: pa.bool_() for name, value in values if isinstance(value, bool) and name in flags}
        kinds |= {name: pa.string() for name, value in values if isinstance(value, str)}
        return cls(file, layout, kinds)

    def batches(self, roles: Sequence[Role] | None = None, wanted: Integers | None = None) -> Iterator[Batch]:
        """As for CSV."""
        fields = self.layout if roles is None else {role: self.layout[role] for role in ("time", *roles)}
        for piece in self.file.pieces():
            if _holds(piece, wanted) and not piece.text.isspace():
                batch = self._at_once(piece, fields) or self._line_by_line(piece, fields)
                if len(batch):
                    yield batch

    def _at_once(self, piece: Piece, fields: dict[Role, str]) -> Batch | None:
        if not piece.text.startswith(b"{") or piece.text.count(b"}\n{") != piece.lines - 1:
            return None
        typed = {"session": pa.int64(), "prefix_blocks": pa.list_(pa.int64())}
        schema = {name: self.kinds.get(name, typed.get(role, pa.float64())) for role, name in fields.items()}
        with contextlib.suppress(pa.ArrowInvalid):
            table = arrow_json.read_json(
                pa.BufferReader(piece.text),
                arrow_json.ReadOptions(use_threads=False, block_size=len(piece.text) + 1),
                arrow_json.ParseOptions(pa.schema(schema), unexpected_field_behavior="ignore"),
            )
            table.validate(full=True)
            if table.num_rows == piece.lines:
                cells = {role: _trimmed(table[name].combine_chunks()) for role, name in fields.items()}
                return Batch(self.file.path, self.layout, _lines_of(piece), cells)
        return None

    def _line_by_line(self, piece: Piece, fields: dict[Role, str]) -> Batch:
        lines: list[int] = []
        cells: dict[Role, list[str]] = {role: [] for role in fields}
        for line, text in enumerate(io.BytesIO(piece.text), piece.first_line):
            if text.strip():
                record = json_record(self.file, line, text)
                lines.append(line)
                for role, name in fields.items():
                    cells[role].append(_as_cell(record.get(name)))
        arrays = {role: _trimmed(pa.array(column, pa.string())) for role, column in cells.items()}
        return Batch(self.file.path, self.layout, np.array(lines, np.int64), arrays)


Table = CsvTable | JsonTable


def json_record(file: InputFile, line: int, text: bytes) -> dict[str, Any]:
    try:
        record = json.loads(text.decode().rstrip())
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg} (column {error.colno})" if isinstance(error, json.JSONDecodeError) else error
        raise BadInput(f"{file.path}:{line}: this line is not one whole JSON object: {cause}") from error
    if not isinstance(record, dict):
        raise BadInput(f'{file.path}:{line}: this line is not a JSON object, such as {{"timestamp": 1.5}}')
    return record


def _as_cell(value: object) -> str:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, float):
        # With an exponent, 1.234 can't be taken for a count with a mark between its thousands.
        return str(int(value)) if value.is_integer() else np.format_float_scientific(value, trim="-")
    return "" if value is None else json.dumps(value)


def first_lines(file: InputFile) -> Iterator[bytes]:
    """The lines of the file's first pieces."""
    read = 0
    for piece in file.pieces():
        yield from io.BytesIO(piece.text)
        if (read := read + len(piece.text)) > MAX_LINE_BYTES:
            return


def _lines_of(piece: Piece) -> Integers:
    return np.arange(piece.lines) + piece.first_line


def _from_line(piece: Piece, line: int) -> Piece:
    skipped = min(line - piece.first_line, piece.lines)
    if skipped <= 0:
        return piece
    return Piece(piece.first_line + skipped, piece.lines - skipped, piece.text.split(b"\n", skipped)[-1])


def _holds(piece: Piece, wanted: Integers | None) -> bool:
    if wanted is None:
        return True
    first, last = np.searchsorted(wanted, [piece.first_line, piece.first_line + piece.lines])
    return bool(first < last)


def _trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(cells, _PADDING).fill_null("") if cells.type == pa.string() else cells
