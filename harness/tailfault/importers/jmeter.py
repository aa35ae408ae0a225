"""JMeter's CSV results, in which a transaction, its requests and their redirects each have a row.

`elapsed` is the latency, connecting included; JMeter's own `Latency` is only the wait for the first byte.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from tailfault.analysis.stats.arrays import Flags
from tailfault.importers.log_rows import (
    OK,
    RequestRows,
    ToolLog,
    in_whole_groups,
    read_milliseconds,
    read_outcomes,
)
from tailfault.inputs.cells import Batch
from tailfault.inputs.columns import Naming, exactly
from tailfault.inputs.tables import Table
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


def from_table(table: Table) -> ToolLog:
    notes = ["JMeter's timeStamp is taken as each request's start, as its shipped settings have it."]
    if "error" not in table.layout:
        notes.append("Without responseMessage, a transaction cannot be told from a request: each row counts.")
    return ToolLog("JMeter", _requests(table, notes), notes, closed_loop=True)


def _requests(table: Table, notes: list[str]) -> Iterator[RequestRows]:
    requests = transactions = parts = 0
    for batch in in_whole_groups(table.batches(), lambda batch: ~batch.matching("label", _PART)):
        parents = batch.matching("error", "^Number of samples in transaction")
        repeated = _parts_of_requests(batch, parents)
        transactions += int(parents.sum())
        parts += int(repeated.sum())
        if kept := batch.only(~parents & ~repeated):
            requests += len(kept)
            yield _rows(kept)
    if transactions and not requests:
        notes.append("The file holds only transactions, so each of those counts as one request.")
        yield from map(_rows, table.batches())
    elif transactions:
        notes.append(f"Left out: {counted(transactions, 'transaction row')}, since each sums up other rows.")
    if parts:
        notes.append(f"Left out: {counted(parts, 'row')} for redirects and resources within other requests.")


def _rows(batch: Batch) -> RequestRows:
    outcomes = read_outcomes(batch, "ok")
    return RequestRows(batch, read_milliseconds(batch, "latency", "ms", outcomes == OK), outcomes, {})


def _parts_of_requests(batch: Batch, transactions: Flags) -> Flags:
    """The rows X-0, X-1 and so on that directly follow a request X, whose time includes theirs."""
    labels = batch.text("label")
    stems = pc.replace_substring_regex(labels, _PART, "")
    numbered = batch.matching("label", _PART)
    follows_stem = np.append(False, np.asarray(pc.equal(stems[1:], labels[:-1])) & ~transactions[:-1])
    goes_on = numbered & np.append(False, np.asarray(pc.equal(stems[1:], stems[:-1])) & numbered[:-1])
    first_of_run = np.maximum.accumulate(np.where(goes_on, 0, np.arange(len(batch))))
    parts: Flags = (follows_stem & batch.matching("label", "-0$"))[first_of_run]
    return parts & ~transactions
