"""Opens or copies a run folder, whether its run ended well, was killed, or is still going."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError

from tailfault.errors import BadInput, EnvironmentFailure
from tailfault.store.layout import MANIFEST, WINDOWS, draft_of, events_path, table_path
from tailfault.store.model import FORMAT, Manifest
from tailfault.store.recording import RECORDED, read_recordings
from tailfault.store.run import ByColumn, ColumnsOnDisk, Run, as_frame
from tailfault.store.seal import WindowsFile, seal
from tailfault.store.spool import SavedProgress, Spool, SpoolEvent, conform, is_running, progress_of, try_lock
from tailfault.store.tables import SCHEMAS, TIME_COLUMNS
from tailfault.store.writer import check_free

Model = TypeVar("Model", Manifest, WindowsFile)

MOST_ROWS_HELD = 1_000_000
"""A longer table of requests or gaps stays on the disk, and its columns are read as they are needed."""

_HELD_ALWAYS = {"requests": ("workload", "due_s", "outcome"), "gaps": ("workload",)}
_ALWAYS_PRESENT = {
    "requests": ("workload", "due_s", "outcome"),
    "gaps": ("workload", "due_s", "began_s"),
    "stages": ("workload", "due_s", "stage", "outcome"),
    "telemetry": ("at_s", "source", "series"),
}


def open_run(folder: Path) -> Run:
    """Seals what a killed run left, if it may; reads the spool in place if it may not."""
    read_manifest(folder)
    with _reading(folder):
        _seal_if_abandoned(folder)
        with _decoding(folder / RECORDED):
            recordings = read_recordings(folder)
        if not (folder / WINDOWS).exists():
            # A live writer may seal the folder, and remove the spool, while it is being read.
            with suppress(FileNotFoundError):
                return replace(UnsealedFolder(folder).read(), recordings=recordings)
        return replace(_read_sealed(folder, read_manifest(folder)), recordings=recordings)


class UnsealedFolder:
    """Changes nothing in it. It keeps the records that it has read, so to read again costs little."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._spool = Spool(folder)
        self._events: list[SpoolEvent] = []
        self._tables = {name: [_as_held(name).empty_table()] for name in SCHEMAS}

    def read(self) -> Run:
        """Without its recordings."""
        running = is_running(self._folder)
        # Events first: the tables and the manifest of a live run can then only be ahead of what they claim.
        self._events += self._spool.events()
        for name, held in self._tables.items():
            held += (conform(table, _as_held(name)) for table in self._spool.tables(name))
        frames = {name: frame_of(pa.concat_tables(held), name) for name, held in self._tables.items()}
        progress = progress_of(self._events, {name: len(frames[name]) for name in frames}, running)
        return _assemble(read_manifest(self._folder), frames, progress)


def read_manifest(folder: Path) -> Manifest:
    with _reading(folder):
        if not (folder / MANIFEST).is_file():
            found = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
            raise BadInput(f"{folder} is not a run folder: {found}; give the --out folder of a run")
        return _read_model(folder / MANIFEST, Manifest)


def copy_run(folder: Path, copy: Path) -> None:
    """So that a run which is read-only or on a full disk can be sealed and reported. The copy is writable."""
    read_manifest(folder)
    running = is_running(folder)
    check_free(copy)
    if copy.resolve().is_relative_to(folder.resolve()):
        raise BadInput(f"{copy} is inside the run folder; choose an --out beside it")
    try:
        copy.mkdir(parents=True, exist_ok=True)
        # By name, a spool's events come before its tables, and so never claim more than the copy holds.
        # The manifest comes last, since it grows to explain them.
        for path in sorted(folder.rglob("*"), key=lambda path: (path == folder / MANIFEST, path)):
            if path.is_dir():
                (copy / path.relative_to(folder)).mkdir()
            elif path.is_file() and path != draft_of(folder / MANIFEST):
                shutil.copyfile(path, copy / path.relative_to(folder))
        if running:  # nobody holds the copy's lock, so it would pass for a killed run
            seal(copy, read_manifest(copy), running)
    except OSError as error:
        raise EnvironmentFailure(
            f"could not copy {folder} to {copy}: {error}; remove {copy}, and try again"
        ) from error


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"{error.filename or folder} cannot be read: {error.strerror or error}") from error


def frame_of(table: pa.Table, name: str) -> pd.DataFrame:
    """One of the run's tables as `Run` holds it: in order of time, text categorical, a null number NaN."""
    frame: pd.DataFrame = conform(table, _as_held(name)).to_pandas(split_blocks=True)
    times = frame[TIME_COLUMNS[name]]
    if times.is_monotonic_increasing:
        return frame
    return frame.take(np.argsort(times.to_numpy(), kind="stable")).reset_index(drop=True)


def _as_held(name: str) -> pa.Schema:
    return pa.schema(
        field.with_type(pa.dictionary(pa.int32(), pa.string())) if field.type == pa.string() else field
        for field in SCHEMAS[name]
    )


def _seal_if_abandoned(folder: Path) -> None:
    # A read-only or full disk is no reason not to report.
    with suppress(OSError), events_path(folder).open("r+b") as events:
        if try_lock(events):
            seal(folder, read_manifest(folder))


def _read_sealed(folder: Path, manifest: Manifest) -> Run:
    played = _read_model(folder / WINDOWS, WindowsFile)
    tables = {name: _read_table(folder, name, played.rows.get(name, 0)) for name in SCHEMAS}
    deliveries = tuple(delivery for window in played.windows for delivery in window.deliveries)
    return _assemble(manifest, tables, SavedProgress(deliveries, played.settled_s, played.ending))


def _assemble(manifest: Manifest, tables: Mapping[str, ByColumn], progress: SavedProgress) -> Run:
    return Run(
        manifest=manifest,
        request_columns=tables["requests"],
        gap_columns=tables["gaps"],
        stages=as_frame(tables["stages"]),
        telemetry=as_frame(tables["telemetry"]),
        deliveries=tuple(sorted(progress.deliveries, key=lambda delivery: delivery.window)),
        ending=progress.ending,
        settled_s=progress.settled_s,
    )


def _read_table(folder: Path, name: str, rows: int) -> ByColumn:
    path = table_path(folder, name)
    if not rows and not path.exists():
        return frame_of(SCHEMAS[name].empty_table(), name)
    path.open("rb").close()  # a file that is missing or forbidden is not damaged
    with _decoding(path):
        # It stays open for as long as its columns may be read, so the folder may be moved meanwhile.
        file = pa.OSFile(os.fsencode(path))
        present = pq.read_schema(file).names
        text = [field.name for field in SCHEMAS[name] if field.type == pa.string() and field.name in present]
        checked = pq.ParquetFile(file, read_dictionary=text, page_checksum_verification=True)
        if checked.metadata.num_rows != rows:
            raise _damaged(path, f"it has {checked.metadata.num_rows:,} rows, and the run saved {rows:,}")
        if rows <= MOST_ROWS_HELD or name not in _HELD_ALWAYS:
            return frame_of(_sound(checked.read(), name, path), name)
        # Damage to any column is found now, and not half-way through the reports.
        for group in range(checked.num_row_groups):
            _sound(checked.read_row_group(group, use_threads=False), name, path)
        read = partial(_read_column, pq.ParquetFile(file, read_dictionary=text), path, _as_held(name))
    return ColumnsOnDisk(read, SCHEMAS[name].names, _HELD_ALWAYS[name], TIME_COLUMNS[name])


def _sound(table: pa.Table, name: str, path: Path) -> pa.Table:
    table = conform(table, _as_held(name))
    for column in _ALWAYS_PRESENT[name]:
        if table[column].is_null(nan_is_null=True).to_numpy().any():
            raise _damaged(path, f"some rows have no {column}")
    return table


def _read_column(parquet: pq.ParquetFile, path: Path, schema: pa.Schema, name: str) -> "pd.Series[Any]":
    """A row group at a time, so that Arrow never holds a second copy of a column of numbers."""
    alone = pa.schema([schema.field(name)])
    groups = (
        conform(parquet.read_row_group(group, [name], use_threads=False), alone)[name]
        for group in range(parquet.num_row_groups)
    )
    with _decoding(path):
        if pa.types.is_dictionary(alone[0].type):
            words: pd.Series[Any] = pa.chunked_array(
                [part for each in groups for part in each.chunks]
            ).to_pandas()
            pa.default_memory_pool().release_unused()
            return words.rename(name).copy()
        values, filled = np.empty(0), 0
        for group in groups:
            part = group.to_numpy()
            if not filled:
                values = np.empty(parquet.metadata.num_rows, part.dtype)
            # Whole numbers become floats at their first null.
            values = values.astype(np.result_type(values, part), copy=False)
            values[filled : filled + len(part)] = part
            filled += len(part)
    return pd.Series(values, name=name, copy=False)


@contextmanager
def _decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _damaged(path, str(error).strip().partition("\n")[0]) from error


def _read_model(path: Path, model: type[Model]) -> Model:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise _damaged(path, "it is not JSON") from error
    written = content.get("format") if isinstance(content, dict) else None
    if isinstance(written, int) and written > FORMAT:
        raise BadInput(f"{path} has format {written}, and this tailfault reads up to {FORMAT}; upgrade it")
    try:
        return model.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(str(part) for part in first["loc"]) or "its content"
        raise _damaged(path, f"{where}: {first['msg']}") from error


def _damaged(path: Path, how: str) -> BadInput:
    return BadInput(f"{path} is damaged ({how}); restore it from a copy or run the scenario again")
