"""Turns a spool into the files that people keep. It can be stopped at any moment and done again."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tailfault.store.layout import SPOOL, WINDOWS, table_path, whole_or_not_at_all
from tailfault.store.model import FORMAT, Delivery, Ending, Manifest, Saved, Window
from tailfault.store.spool import SavedProgress, Spool, progress_of
from tailfault.store.tables import SCHEMAS, TIME_COLUMNS

ROW_GROUP = 500_000


class PlayedWindow(Window):
    deliveries: tuple[Delivery, ...]


class WindowsFile(Saved):
    """`windows.json`: the windows that the run reached, and how it ended."""

    format: int = FORMAT
    ending: Ending
    settled_s: float
    rows: dict[str, int]
    windows: tuple[PlayedWindow, ...]


def seal(folder: Path, manifest: Manifest, running: bool = False) -> None:
    """The caller holds the folder's lock. The spool goes only after everything in it is safe elsewhere.

    `running` is for the copy of a run that had not ended.
    """
    if not (folder / WINDOWS).exists():
        rows = {table: _write_table(folder, table) for table in SCHEMAS}
        progress = progress_of(Spool(folder).events(), rows, running)
        windows = tuple(_played_windows(manifest, progress))
        played = WindowsFile(ending=progress.ending, settled_s=progress.settled_s, rows=rows, windows=windows)
        with whole_or_not_at_all(folder / WINDOWS) as draft:
            draft.write_text(played.model_dump_json(indent=1) + "\n", encoding="utf-8")
    shutil.rmtree(folder / SPOOL, ignore_errors=True)


def _write_table(folder: Path, table: str) -> int:
    rows, schema = 0, SCHEMAS[table]
    # Measured times hardly repeat or compress, and trying to makes a large run slow to seal and to read.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    compression = {name: "none" if name.endswith("_ms") else "zstd" for name in schema.names}
    with (
        whole_or_not_at_all(table_path(folder, table)) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(
            file,
            schema,
            use_dictionary=repeating,
            compression=compression,
            write_statistics=[TIME_COLUMNS[table]],
            write_page_checksum=True,
        ) as parquet,
    ):
        for group in _row_groups(Spool(folder).tables(table)):
            parquet.write_table(group.combine_chunks().sort_by(TIME_COLUMNS[table]))
            rows += group.num_rows
    return rows


def _row_groups(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """A run of any length is sealed in the memory of one row group."""
    pending: list[pa.Table] = []
    rows = 0
    for batch in batches:
        pending.append(batch)
        rows += batch.num_rows
        if rows >= ROW_GROUP:
            yield pa.concat_tables(pending)
            pending, rows = [], 0
    if pending:
        yield pa.concat_tables(pending)


def _played_windows(manifest: Manifest, progress: SavedProgress) -> Iterator[PlayedWindow]:
    delivered: dict[int, list[Delivery]] = {}
    for delivery in progress.deliveries:
        delivered.setdefault(delivery.window, []).append(delivery)
    for window in manifest.windows:
        if window.start_s < progress.settled_s or window.index in delivered:
            yield PlayedWindow(**window.model_dump(), deliveries=tuple(delivered.get(window.index, ())))
