"""The names of a run folder's files, and the one way in which any of them is put in place."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MANIFEST = "run.json"
SCENARIO = "scenario.yaml"
WINDOWS = "windows.json"
"""Written last: a folder that has it is sealed."""
SPOOL = "spool"


def table_path(folder: Path, table: str) -> Path:
    return folder / f"{table}.parquet"


def stream_path(folder: Path, table: str) -> Path:
    return folder / SPOOL / f"{table}.arrows"


def events_path(folder: Path) -> Path:
    """The spool's log of events. Whoever holds its lock is the only one who may change the folder."""
    return folder / SPOOL / "events.jsonl"


def reserve_path(folder: Path) -> Path:
    """Holds room on the disk for the run's last words."""
    return folder / SPOOL / "reserve"


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.part")


@contextmanager
def whole_or_not_at_all(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which takes the name `path` only once it is complete and on the disk."""
    draft = draft_of(path)
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
