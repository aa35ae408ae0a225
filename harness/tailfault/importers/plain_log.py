"""A log with one row for each request and names for its columns: CSV, JSON Lines or Parquet."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tailfault.errors import BadInput
from tailfault.importers.log_cells import OK, Codes, Sheet
from tailfault.importers.log_columns import PLAIN, kind_of
from tailfault.importers.log_source import RequestRows, ToolLog, sheets_of
from tailfault.inputs.cells import TimeUnit, require
from tailfault.inputs.columns import Layout, Role, unit_in_name
from tailfault.inputs.tables import Batch, CsvTable, JsonTable
from tailfault.wording import listed

_VERDICTS = ("ok", "outcome", "failed")
_SYMPTOMS = ("status", "error", "timeout", "state")
_UNSURE = ("unsure-error", "unsure-state")
_JSON_KEY = re.compile(rb'"([\w .-]{2,40})" ?:')
_BATCH_ROWS = 500_000


def from_table(table: CsvTable | JsonTable, unit: TimeUnit | None) -> ToolLog:
    tool = "CSV" if isinstance(table, CsvTable) else "JSON Lines"
    if isinstance(table, JsonTable) and not _verdict(table.layout):
        table = _with_late_signs(table)
    return ToolLog(tool, _requests(sheets_of(table), unit), _notes(table.layout), is_a_line_each=True)


def _with_late_signs(table: JsonTable) -> JsonTable:
    """A record often has a key for its error only if it failed, and the first failure may come anywhere."""
    keys = {key for piece in table.file.pieces() for key in _JSON_KEY.findall(piece.text)}
    names = sorted({key.decode() for key in keys} - set(table.layout.values()))
    signs = replace(PLAIN, roles={}).matches(names)
    return replace(table, layout=table.layout | {role: name for role, (name,) in signs.items()})


def from_parquet(path: Path, unit: TimeUnit | None) -> ToolLog:
    try:
        file = pq.ParquetFile(path, page_checksum_verification=True)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(path) from error
    layout = PLAIN.layout(file.schema_arrow.names, str(path))
    return ToolLog("Parquet", _requests(_parquet_sheets(path, file, layout), unit), _notes(layout))


def _parquet_sheets(path: Path, file: pq.ParquetFile, layout: Layout) -> Iterator[Sheet]:
    """A row's number, from 1, stands for its line."""
    first = 1
    try:
        with file:
            for batch in file.iter_batches(_BATCH_ROWS, columns=list(layout.values())):
                cells = {role: _simplified(batch[name]) for role, name in layout.items()}
                yield Sheet(path, layout, Batch(np.arange(batch.num_rows) + first, cells))
                first += batch.num_rows
    except (pa.ArrowException, OSError) as error:
        raise _damaged(path) from error


def _simplified(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    return cells.cast(pa.string()) if cells.type in (pa.large_string(), pa.string_view()) else cells


def _damaged(path: Path) -> BadInput:
    return BadInput(f"{path}: this Parquet file is damaged, cut short or gzipped; give the whole file")


def _verdict(layout: Layout) -> list[Role]:
    """The column, if there is one, that says outright whether a request succeeded."""
    return [role for role in _VERDICTS if role in layout][:1]


def _of_kinds(layout: Layout, kinds: tuple[str, ...]) -> list[Role]:
    return [role for kind in kinds for role in layout if kind_of(role) == kind]


def _notes(layout: Layout) -> list[str]:
    taken = f'"{layout["time"]}" is taken as each request\'s start, and "{layout["latency"]}" as its latency'
    if deciding := [f'"{layout[role]}"' for role in _verdict(layout) or _of_kinds(layout, _SYMPTOMS)]:
        return [f"{taken}. Success is read from {listed(deciding)}."]
    return [f"{taken}. No column tells of failures, so every request counts as a success."]


def _outcomes(sheet: Sheet) -> Codes:
    """A verdict stands, unless it only says that the request ended. Else any sign of failure counts."""
    outcomes: Codes = np.full(len(sheet), OK, np.int16)
    is_open = np.ones(len(sheet), bool)
    for role in _verdict(sheet.layout):
        outcomes, is_open = sheet.outcomes(role), sheet.matching(role, "(?i)^(?:completed?|done)$")
    if not is_open.any():
        return outcomes
    for role in _of_kinds(sheet.layout, _SYMPTOMS):
        outcomes = np.where(is_open & (outcomes == OK), sheet.outcomes(role), outcomes)
    for role in _of_kinds(sheet.layout, _UNSURE):
        agrees = ~is_open | (outcomes != OK) | (sheet.outcomes(role) == OK)
        with sheet.reading(role):
            require(
                agrees,
                "may mean that this request failed. Call the column error if so, or else remove it",
            )
    return outcomes


def _requests(sheets: Iterable[Sheet], unit: TimeUnit | None) -> Iterator[RequestRows]:
    for sheet in filter(None, sheets):
        outcomes = _outcomes(sheet)
        latency_ms = sheet.milliseconds("latency", _unit(sheet, "latency", unit), outcomes == OK)
        others = [role for role in ("ttft", "lag") if role in sheet]
        other_ms = {f"{role}_ms": sheet.milliseconds(role, _unit(sheet, role, unit)) for role in others}
        yield RequestRows(sheet, latency_ms, outcomes, other_ms)


def _unit(sheet: Sheet, role: Role, given: TimeUnit | None) -> TimeUnit:
    name, kind = sheet.layout[role], sheet.batch.cells[role].type
    unit: TimeUnit | None = kind.unit if pa.types.is_duration(kind) else unit_in_name(name) or given
    if unit is None:
        raise BadInput(
            f"{sheet.path}: {name} does not name its unit; call it {name}_ms or {name}_s, or give --unit"
        )
    return unit
