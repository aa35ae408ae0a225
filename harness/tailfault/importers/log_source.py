"""What the reader of each tool's results hands on: batches of requests, and what to know about them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tailfault.analysis.stats.arrays import Flags, Floats
from tailfault.importers.log_cells import Codes, Sheet
from tailfault.inputs.tables import CsvTable, JsonTable

LONGEST = "longest_ms"
"""From a tool that stamps ends: the most that a request with no length can have taken, or NaN."""

_LARGEST_GROUP = 10_000


class RequestRows(NamedTuple):
    """One for each request. The sheet still holds their times, statuses and workloads."""

    sheet: Sheet
    latency_ms: Floats
    outcomes: Codes
    other_ms: dict[str, Floats]
    """By their columns in a run folder, and `LONGEST`."""


@dataclass(frozen=True)
class ToolLog:
    tool: str
    rows: Iterator[RequestRows]
    notes: list[str] = field(default_factory=list)
    """Complete once `rows` has been read to its end."""
    stamps_ends: bool = False
    closed_loop: bool | None = None
    """None where the file does not show it."""
    is_a_line_each: bool = False
    """So that too many requests show before any is read."""


def sheets_of(table: CsvTable | JsonTable) -> Iterator[Sheet]:
    delimiter = table.delimiter if isinstance(table, CsvTable) else ""
    for batch in table.batches(list(table.layout)):
        yield Sheet(table.file.path, table.layout, batch, delimiter)


def in_whole_groups(sheets: Iterable[Sheet], leaders: Callable[[Sheet], Flags]) -> Iterator[Sheet]:
    """Cut anew, so that the rows which follow a leader stay with it."""
    held: Sheet | None = None
    for sheet in sheets:
        if held:
            sheet = sheet.after(held)
        last_leader = np.flatnonzero(leaders(sheet)).max(initial=-1)
        is_open = last_leader >= max(0, len(sheet) - _LARGEST_GROUP)
        done = np.arange(len(sheet)) < (last_leader if is_open else len(sheet))
        held = sheet.only(~done)
        if done.any():
            yield sheet.only(done)
    if held:
        yield held
