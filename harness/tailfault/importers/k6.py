"""k6's results, as CSV or JSON lines: a row for each metric of each request, stamped when the request ended.

`http_req_duration` leaves out the wait for a connection (DNS, TCP and TLS), where network faults often
strike. That is `http_req_blocked`, which k6 writes next, and the two are added.
"""

import io
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from tailfault.analysis.stats.arrays import Flags, Floats
from tailfault.errors import BadInput
from tailfault.importers.log_rows import (
    FAILED,
    HTTP_ERROR,
    LONGEST,
    OK,
    TIMEOUT,
    RequestRows,
    ToolLog,
    in_whole_groups,
    read_milliseconds,
    read_statuses,
)
from tailfault.inputs.cells import Batch
from tailfault.inputs.columns import Naming, exactly
from tailfault.inputs.files import InputFile, Piece
from tailfault.inputs.tables import Table, json_record
from tailfault.wording import counted

_TAGS = {"ok": "expected_response", "status": "status", "error": "error", "workload": "scenario"}
COLUMNS = Naming(
    exactly(time="timestamp", metric="metric_name", value="metric_value", **_TAGS),
    {"time": "timestamp", "metric": "metric_name", "value": "metric_value"},
    "write the results with `k6 run --out csv=FILE`",
)
_FIELDS = {"time": "time", "metric": "metric", "value": "value", **_TAGS}
_DATA = {
    "time": pa.string(),
    "value": pa.float64(),
    "tags": pa.struct(dict.fromkeys(_TAGS.values(), pa.string())),
}
_POINT = pa.schema({"type": pa.string(), "metric": pa.string(), "data": pa.struct(_DATA)})
_DURATION, _BLOCKED, _DROPPED = "http_req_duration", "http_req_blocked", "dropped_iterations"
_DIAL_TIMEOUT_MS = 30_000
"""k6 gives up connecting after this, however long the request's own timeout is."""


def from_table(table: Table) -> ToolLog:
    return _tool_log(table.batches())


def from_json(file: InputFile) -> ToolLog:
    return _tool_log(_points(file, piece) for piece in file.pieces() if piece.text.strip())


def _tool_log(batches: Iterable[Batch]) -> ToolLog:
    notes = [f"A request's latency is k6's {_DURATION} plus {_BLOCKED}, so that connecting counts."]
    return ToolLog("k6", _requests(batches, notes), notes, stamps_ends=True)


def _is(batch: Batch, *metrics: str) -> Flags:
    return np.asarray(pc.is_in(batch.text("metric"), pa.array(metrics)))


def _requests(batches: Iterable[Batch], notes: list[str]) -> Iterator[RequestRows]:
    dropped = untimed = unpaired = 0
    wanted = (batch.only(_is(batch, _DURATION, _BLOCKED, _DROPPED)) for batch in batches)
    for batch in in_whole_groups(wanted, lambda batch: _is(batch, _DURATION)):
        values = read_milliseconds(batch, "value", "ms", needed=np.ones(len(batch), bool))
        dropped += int(values[_is(batch, _DROPPED)].sum())
        chosen = _is(batch, _DURATION)
        if not chosen.any():
            continue
        blocked_ms = np.append(np.where(_is(batch, _BLOCKED), values, np.nan)[1:], np.nan)[chosen]
        rows = _judged(batch.only(chosen), values[chosen], np.nan_to_num(blocked_ms))
        unpaired += int(np.isnan(blocked_ms).sum())
        untimed += int((np.isnan(rows.latency_ms) & (rows.outcomes != TIMEOUT)).sum())
        yield rows
    if unpaired:
        notes.append(f"{counted(unpaired, 'request')} had no {_BLOCKED}, so connecting is left out there.")
    if untimed:
        notes.append(
            f"k6 gives no start for {counted(untimed, 'request')} refused or cut off while being sent. "
            "Each is placed where it failed."
        )
    if dropped:
        notes.append(
            f"k6 dropped {counted(dropped, 'iteration')} for want of users, so tails are understated."
        )


def _judged(batch: Batch, duration_ms: Floats, blocked_ms: Floats) -> RequestRows:
    """As the script's own `expected_response` has it, and by the status where that tag is off."""
    statuses, tagged = read_statuses(batch), batch.matching("ok", ".")
    by_status = (statuses >= 200) & (statuses < 400) if "status" in batch else ~batch.matching("error", ".")
    ok = np.where(tagged, batch.matching("ok", "(?i)^true$"), by_status)
    kinds = [ok, statuses >= 400, batch.matching("error", "timeout")]
    outcomes = np.select(kinds, [OK, HTTP_ERROR, TIMEOUT], FAILED).astype(np.int16)
    # The duration stays 0 until the last byte is written, however long connecting and uploading took.
    latency_ms = np.where(~ok & (duration_ms == 0), np.nan, duration_ms + blocked_ms)
    longest_ms = np.where(batch.matching("error", "^dial.*timeout"), _DIAL_TIMEOUT_MS, np.nan)
    return RequestRows(batch, latency_ms, outcomes, {LONGEST: longest_ms})


def _points(file: InputFile, piece: Piece) -> Batch:
    try:
        table = arrow_json.read_json(
            pa.BufferReader(piece.text),
            arrow_json.ReadOptions(use_threads=False, block_size=len(piece.text) + 1),
            arrow_json.ParseOptions(_POINT, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid as error:
        for line in _filled_lines(piece):
            json_record(file, *line)
        raise BadInput(
            f"{file.path}: from line {piece.first_line} on, this is not as k6 writes it"
        ) from error
    lines = np.arange(table.num_rows) + piece.first_line
    if table.num_rows < piece.lines:
        lines = np.resize([line for line, _ in _filled_lines(piece)], table.num_rows)
    table = table.flatten().flatten()
    columns = {name.rpartition(".")[2]: table[name].combine_chunks() for name in table.column_names}
    batch = Batch(file.path, _FIELDS, lines, {role: columns[name] for role, name in _FIELDS.items()})
    return batch.only(np.asarray(pc.equal(columns["type"], "Point").fill_null(False)))


def _filled_lines(piece: Piece) -> list[tuple[int, bytes]]:
    return [
        (line, text) for line, text in enumerate(io.BytesIO(piece.text), piece.first_line) if text.strip()
    ]
