"""vegeta's results, as `vegeta encode` writes them: CSV with no header, or JSON lines. Times are starts."""

import re
from collections.abc import Iterator

import numpy as np

from tailfault.importers.log_rows import OK, RequestRows, ToolLog, read_milliseconds, read_outcomes
from tailfault.inputs.columns import Naming, exactly
from tailfault.inputs.files import InputFile
from tailfault.inputs.tables import CsvTable, Table

_LAYOUT = {
    "time": "timestamp",
    "status": "code",
    "latency": "latency",
    "error": "error",
    "workload": "attack",
}
COLUMNS = Naming(
    exactly(**_LAYOUT, seq="seq"),
    {"time": "timestamp", "status": "code", "latency": "latency", "error": "error", "seq": "seq"},
    "write the results with `vegeta encode --to csv`",
)
_CSV_NAMES = ("timestamp", "code", "latency", "bytes_out", "bytes_in", "error", "body", "attack", "seq")
_CSV_ROW = re.compile(rb'"?\d{19}"?([,;\t])(?: *"?\d+"? *\1){4}')


def headless_table(file: InputFile, first_line: bytes) -> CsvTable | None:
    """Releases differ in how many columns follow the first nine."""
    if not (match := _CSV_ROW.match(first_line)):
        return None
    width = re.sub(rb'"[^"]*(?:"|$)', b"", first_line).count(match[1]) + 1
    names = [*_CSV_NAMES, *[""] * (width - len(_CSV_NAMES))]
    positions = {role: names.index(name) for role, name in _LAYOUT.items()}
    return CsvTable(file, positions, names, match[1].decode(), header_line=0)


def from_table(table: Table) -> ToolLog:
    return ToolLog("vegeta", _requests(table), closed_loop=False, is_a_line_each=True)


def _requests(table: Table) -> Iterator[RequestRows]:
    for batch in table.batches():
        # An answer that breaks off in its body has an error, whatever its status.
        by_error = read_outcomes(batch, "error")
        outcomes = np.where(by_error == OK, read_outcomes(batch, "status"), by_error)
        yield RequestRows(batch, read_milliseconds(batch, "latency", "ns", outcomes == OK), outcomes, {})
