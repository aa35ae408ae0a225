"""JMeter's CSV results, in which a transaction, its requests and their redirects each have a row.

`elapsed` is the latency, connecting included; JMeter's own `Latency` is only the wait for the first byte.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from tailfault.analysis.stats.arrays import Flags
from tailfault.importers.log_cells import OK, Sheet
from tailfault.importers.log_columns import Naming, exactly
from tailfault.importers.log_source import RequestRows, ToolLog, in_whole_groups, sheets_of
from tailfault.inputs.tables import CsvTable, JsonTable
from tailfault.wording import counted

COLUMNS = Naming(
    exactly(
        time="timeStamp",
        latency="elapsed",
        label="label",
        ok="success",
        status="responseCode",
        error="responseMessage",
    ),
    {"time": "timeStamp", "latency": "elapsed", "label": "label", "ok": "success"},
    "save JMeter's results as CSV with its usual columns and their names",
)
_PART = r"-\d+$"


def from_table(table: CsvTable | JsonTable) -> ToolLog:
    notes = ["JMeter's timeStamp is taken as each request's start, as its shipped settings have it."]
    if "error" not in table.layout:
        notes.append("Without responseMessage, a transaction cannot be told from a request: each row counts.")
    return ToolLog("JMeter", _requests(table, notes), notes, closed_loop=True)


def _requests(table: CsvTable | JsonTable, notes: list[str]) -> Iterator[RequestRows]:
    requests = transactions = parts = 0
    for sheet in in_whole_groups(sheets_of(table), lambda sheet: ~sheet.matching("label", _PART)):
        parents = sheet.matching("error", "^Number of samples in transaction")
        repeated = _parts_of_requests(sheet, parents)
        transactions += int(parents.sum())
        parts += int(repeated.sum())
        if kept := sheet.only(~parents & ~repeated):
            requests += len(kept)
            yield _rows(kept)
    if transactions and not requests:
        notes.append("The file holds only transactions, so each of those counts as one request.")
        yield from map(_rows, sheets_of(table))
    elif transactions:
        notes.append(f"Left out: {counted(transactions, 'transaction row')}, since each sums up other rows.")
    if parts:
        notes.append(f"Left out: {counted(parts, 'row')} for redirects and resources within other requests.")


def _rows(sheet: Sheet) -> RequestRows:
    outcomes = sheet.outcomes("ok")
    return RequestRows(sheet, sheet.milliseconds("latency", "ms", outcomes == OK), outcomes, {})


def _parts_of_requests(sheet: Sheet, transactions: Flags) -> Flags:
    """The rows X-0, X-1 and so on that directly follow a request X, whose time includes theirs."""
    labels = sheet.text("label")
    stems = pc.replace_substring_regex(labels, _PART, "")
    numbered = sheet.matching("label", _PART)
    follows_stem = np.append(False, np.asarray(pc.equal(stems[1:], labels[:-1])) & ~transactions[:-1])
    goes_on = numbered & np.append(False, np.asarray(pc.equal(stems[1:], stems[:-1])) & numbered[:-1])
    first_of_run = np.maximum.accumulate(np.where(goes_on, 0, np.arange(len(sheet))))
    parts: Flags = (follows_stem & sheet.matching("label", "-0$"))[first_of_run]
    return parts & ~transactions
