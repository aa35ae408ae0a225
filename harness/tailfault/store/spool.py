"""What a run saves while it is going: files that are only appended to, and that open when cut at any byte."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pyarrow as pa
from pydantic import Field, ValidationError

from tailfault.store.layout import events_path, stream_path
from tailfault.store.model import Delivery, Ending, Saved
from tailfault.store.tables import SCHEMAS

_MOST_LOOSE_BATCHES = 256
_LARGE_BATCH = 2000


class SpoolEvent(Saved):
    """One line of the spool's log."""

    delivery: Delivery | None = None
    settled_s: float | None = None
    ending: Ending | None = None
    rows: dict[str, int] = Field(default_factory=dict)
    """How many rows each table had been given. With fewer saved, the line's claim no longer holds."""


@dataclass(frozen=True)
class SavedProgress:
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
    """Takes the folder's lock until `events` is closed or this process dies. Without POSIX, nobody can."""
    try:
        import fcntl

        fcntl.flock(events, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, BlockingIOError):
        return False
    return True


def is_running(folder: Path) -> bool:
    """Whether a writer holds the folder's lock. It needs no right to write there."""
    try:
        import fcntl

        with events_path(folder).open("rb") as events:
            fcntl.flock(events, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (ImportError, OSError) as error:
        return isinstance(error, BlockingIOError)
    return False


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


class Spool:
    """Reads up to the cut. Each call goes on from where the last one stopped, so a live run is read once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tables_read = dict.fromkeys(SCHEMAS, 0)
        self._events_read = 0

    def tables(self, table: str) -> Iterator[pa.Table]:
        """The whole batches of one table, joined: a light load leaves thousands, of a row or two each."""
        loose: list[pa.RecordBatch] = []
        for batch in self._batches(table):
            loose.append(batch)
            if len(loose) >= _MOST_LOOSE_BATCHES or batch.num_rows >= _LARGE_BATCH:
                yield conform(pa.Table.from_batches(loose).combine_chunks(), SCHEMAS[table])
                loose = []
        if loose:
            yield conform(pa.Table.from_batches(loose).combine_chunks(), SCHEMAS[table])

    def events(self) -> Iterator[SpoolEvent]:
        """Each whole line. A week's run has millions."""
        with events_path(self._folder).open("rb") as lines:
            lines.seek(self._events_read)
            for line in lines:
                if not line.isspace():  # the last call may have ended just before a line's end
                    try:
                        yield SpoolEvent.model_validate_json(line)
                    except ValidationError:
                        return
                self._events_read += len(line)

    def _batches(self, table: str) -> Iterator[pa.RecordBatch]:
        with stream_path(self._folder, table).open("rb") as stream:
            try:
                batches = pa.ipc.open_stream(stream)
                stream.seek(self._tables_read[table] or stream.tell())
                for batch in batches:
                    batch.validate(full=True)
                    self._tables_read[table] = stream.tell()
                    yield batch
            except (pa.ArrowException, OSError) as error:
                # Arrow reports a short read as an OSError with no errno. One with an errno is the disk's.
                if isinstance(error, OSError) and error.errno:
                    raise


def progress_of(
    events: Iterable[SpoolEvent], saved_rows: Mapping[str, int], running: bool = False
) -> SavedProgress:
    deliveries = []
    settled_s = 0.0
    ending = Ending(how="running" if running else "killed")
    for event in events:
        borne_out = all(saved_rows.get(table, 0) >= rows for table, rows in event.rows.items())
        if event.delivery:
            deliveries.append(event.delivery)
        if event.settled_s is not None and borne_out:
            settled_s = max(settled_s, event.settled_s)
        if event.ending:
            ending = event.ending
            if ending.how == "completed" and not borne_out:
                reason = "some of its records could not be saved"
                ending = Ending(how="broken", reason=reason, leftovers=ending.leftovers)
    return SavedProgress(tuple(deliveries), settled_s, ending)
