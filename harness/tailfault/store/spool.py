"""What a run saves while it is going: files that are only appended to, and that open when cut at any byte."""

import fcntl
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pyarrow as pa
from pydantic import Field, ValidationError

from tailfault.store.layout import events_path, stream_path
from tailfault.store.model import Delivery, Ending, Saved
from tailfault.store.tables import SCHEMAS


class Event(Saved):
    """One line of the spool's log."""

    delivery: Delivery | None = None
    settled_s: float | None = None
    ending: Ending | None = None
    rows: dict[str, int] = Field(default_factory=dict)
    """How many rows each table had been given. With fewer saved, the line's claim no longer holds."""


@dataclass(frozen=True)
class Progress:
    """How far a run got, as far as its saved rows bear out."""

    deliveries: tuple[Delivery, ...]
    settled_s: float
    ending: Ending


class AppendOnlyFile:
    """Unbuffered, so that a kill loses nothing that was appended. A failed append leaves no trace."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("xb", buffering=0)

    def append(self, data: bytes) -> None:
        whole_until = self.file.tell()
        remaining = memoryview(data)
        try:
            while remaining:
                remaining = remaining[self.file.write(remaining) :]
        except OSError:
            self.file.truncate(whole_until)
            self.file.seek(whole_until)
            raise


def try_lock(events: IO[bytes]) -> bool:
    """Takes the folder's lock until `events` is closed or this process dies."""
    try:
        fcntl.flock(events, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with exactly the schema's columns. Those that it lacks are null."""
    if table.schema.equals(schema, check_metadata=True):
        return table
    columns = [
        table[field.name].cast(field.type)
        if field.name in table.column_names
        else pa.nulls(table.num_rows, field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def saved_tables(folder: Path, table: str) -> Iterator[pa.Table]:
    """Each whole batch of one table, up to the cut."""
    with stream_path(folder, table).open("rb") as stream:
        try:
            for batch in pa.ipc.open_stream(stream):
                batch.validate(full=True)
                yield conform(pa.Table.from_batches([batch]), SCHEMAS[table])
        except (pa.ArrowException, OSError) as error:
            # Arrow reports a short read as an OSError with no errno. One with an errno is the disk's.
            if isinstance(error, OSError) and error.errno:
                raise


def saved_events(folder: Path) -> list[Event]:
    events = []
    for line in events_path(folder).read_bytes().splitlines():
        try:
            events.append(Event.model_validate_json(line))
        except ValidationError:
            break
    return events


def progress_of(events: list[Event], saved_rows: Mapping[str, int]) -> Progress:
    deliveries = tuple(event.delivery for event in events if event.delivery)
    settled_s = 0.0
    ending = Ending(how="killed")
    for event in events:
        borne_out = all(saved_rows.get(table, 0) >= rows for table, rows in event.rows.items())
        if event.settled_s is not None and borne_out:
            settled_s = max(settled_s, event.settled_s)
        if event.ending:
            ending = event.ending
            if ending.how == "completed" and not borne_out:
                reason = "some of its records could not be saved"
                ending = Ending(how="broken", reason=reason, leftovers=ending.leftovers)
    return Progress(deliveries, settled_s, ending)
