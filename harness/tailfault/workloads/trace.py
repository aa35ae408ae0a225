"""Reads a record of real LLM traffic in Azure's CSV form: when each request came, and how large it was."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from tailfault.errors import BadInput
from tailfault.workloads.cells import BadCell, read_counts, read_times
from tailfault.workloads.files import InputFile
from tailfault.workloads.prompts import MAX_TOKENS
from tailfault.workloads.traffic import Counts

MAX_TRACE_BYTES = 1_000_000_000
COLUMNS = ("TIMESTAMP", "ContextTokens", "GeneratedTokens")

_DELIMITERS = ",;\t|"
_TITLE_LINES = 50
_FILLING = _DELIMITERS + ' "'


@dataclass(frozen=True, eq=False)
class PrefixBlocks:
    """Row r's prompt is the blocks `ids[offsets[r] : offsets[r + 1]]`. Equal ids stand for equal text."""

    ids: Counts
    offsets: Counts
    block_tokens: int


@dataclass(frozen=True, eq=False)
class Trace:
    """Sorted by time, and starting at zero. Whole nanoseconds keep a window's edges exact."""

    at_ns: Counts
    prompt_tokens: Counts
    output_tokens: Counts


class _Header(NamedTuple):
    line: int
    delimiter: str
    width: int
    positions: list[int]
    """Where each of COLUMNS is."""


def read_trace(path: Path) -> Trace:
    return _read_trace(InputFile.at(path, MAX_TRACE_BYTES))


@functools.lru_cache(maxsize=4)
def _read_trace(file: InputFile) -> Trace:
    columns, lines = _read_columns(file)
    if len(lines) < 2:
        raise BadInput(f"{file.path}: a trace needs at least two rows to have a rate, and has {len(lines)}")

    def convert(position: int, reader: Callable[[pa.Array], Counts]) -> Counts:
        try:
            return reader(columns[position])
        except BadCell as bad:
            cell = columns[position][bad.row].as_py()
            problem = f'"{cell[:60]}" {bad.cause}' if cell else "is empty; fill it in or remove the row"
            raise BadInput(f"{file.path}:{lines[bad.row]}: {COLUMNS[position]} {problem}") from bad

    read_tokens = functools.partial(read_counts, highest=MAX_TOKENS)
    at_ns, prompt, output = convert(0, read_times), convert(1, read_tokens), convert(2, read_tokens)
    if at_ns.max() == 0:
        raise BadInput(f"{file.path}: every row has the same {COLUMNS[0]}, so the trace has no rate")
    if (np.diff(at_ns) >= 0).all():
        return Trace(at_ns, prompt, output)
    order = np.argsort(at_ns, kind="stable")
    return Trace(at_ns[order], prompt[order], output[order])


def _read_columns(file: InputFile) -> tuple[list[pa.Array], Counts]:
    """The text of COLUMNS in every row that isn't blank, and the line of each row."""
    data = file.read_as_utf8()
    header = _find_header(file.path, data)
    table, blank_lines = _parse(file.path, data, header)
    del data
    lines = np.arange(table.num_rows + len(blank_lines)) + header.line + 1
    lines = np.delete(lines, np.array(blank_lines, dtype=np.int64) - header.line - 1)
    columns = [pc.utf8_trim(column, ' \t\u00a0"').combine_chunks() for column in table.columns]
    filled = np.logical_or.reduce([np.asarray(pc.not_equal(column, "")) for column in columns])
    if filled.all():
        return columns, lines
    return [column.filter(filled) for column in columns], lines[filled]


def _find_header(path: Path, data: bytes) -> _Header:
    wanted = [column.lower() for column in COLUMNS]
    nearest_line, missing = 1, list(COLUMNS)
    top = itertools.islice(io.BytesIO(data[:100_000]), _TITLE_LINES)
    for (line, text), delimiter in itertools.product(enumerate(top, 1), _DELIMITERS):
        cells = next(csv.reader([text.decode(errors="replace")], delimiter=delimiter))
        names = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
        absent = [column for column in COLUMNS if column.lower() not in names]
        if not absent:
            if twice := [column for column in COLUMNS if names.count(column.lower()) > 1]:
                raise BadInput(f"{path}:{line}: there are two {twice[0]} columns; remove one")
            return _Header(line, delimiter, len(names), [names.index(name) for name in wanted])
        if len(absent) < len(missing):
            nearest_line, missing = line, absent
    raise BadInput(
        f"{path}:{nearest_line}: found no column named {' or '.join(missing)}; "
        f"a trace is a CSV file with the header {','.join(COLUMNS)}"
    )


def _parse(path: Path, data: bytes, header: _Header) -> tuple[pa.Table, list[int]]:
    """The table, and the lines that it leaves out because they hold only spaces or delimiters."""
    blank_lines: list[int] = []
    ragged: list[str] = []

    def judge(row: arrow_csv.InvalidRow) -> str:
        if not row.text.strip(_FILLING):
            blank_lines.append(row.number)
            return "skip"
        cells = "1 cell" if row.actual_columns == 1 else f"{row.actual_columns} cells"
        ragged.append(f"{path}:{row.number}: this row has {cells} and the header has {header.width}")
        return "error"

    names = [str(position) for position in range(header.width)]
    wanted = [names[position] for position in header.positions]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data if data.count(b"\n") >= header.line else data + b"\n"),
            # Rows are numbered only when one thread reads them.
            arrow_csv.ReadOptions(use_threads=False, skip_rows=header.line, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=header.delimiter, ignore_empty_lines=False, invalid_row_handler=judge
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted),
        )
    except pa.ArrowInvalid as error:
        problem = f"{ragged[0]}; mend or remove it" if ragged else f"{path}: this is not CSV: {error}"
        raise BadInput(problem) from error
    return table, blank_lines
