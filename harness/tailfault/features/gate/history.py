"""The gate's history: a plain folder that survives a CI cache and any number of jobs at once.

The gate keeps one small file for each run, put in place by a rename. No two runs share a file, so there is no
lock. Run folders and summaries that a user copies in are read where they lie, and never changed.
"""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from tailfault.analysis.model.summary import Summary
from tailfault.errors import BadInput, EnvironmentFailure
from tailfault.features.gate.decision import Decision
from tailfault.features.gate.entries import ACCEPTED, Entry, has_ledger
from tailfault.reports.saving import json_text
from tailfault.store.layout import MANIFEST, table_path, whole_or_not_at_all
from tailfault.store.spool import is_running
from tailfault.wording import command_on

GATED = "gated"
DECISION = "gate.json"
SUMMARY = "summary.json"

_DEEPEST = 4
_MOST_BYTES = 200_000_000

Model = TypeVar("Model", bound=BaseModel)


class _Damaged(Exception):
    pass


class HistoryContents(NamedTuple):
    entries: list[Entry]
    warnings: list[str]
    damaged: int
    """How many of the gate's own files could not be read."""


def read_summary(folder: Path) -> Summary:
    """Of the run to be gated. It is judged anew if its summary is missing or older than the ledger."""
    if is_running(folder):
        raise BadInput(f"the run in {folder} is still running; gate it when it has ended")
    if (folder / SUMMARY).exists():
        try:
            summary = _read(folder / SUMMARY, Summary)
        except _Damaged as error:
            raise BadInput(
                f"{folder / SUMMARY} {error}; `{command_on(folder, 'report')}` writes it anew"
            ) from error
        if not _is_outdated(summary, folder):
            return summary
    if not (folder / MANIFEST).exists():
        raise BadInput(f"{folder} is not a folder with a {SUMMARY}; name one that `tailfault run` wrote")
    return _judged_anew(folder)


def _is_outdated(summary: Summary, folder: Path) -> bool:
    return not has_ledger(summary) and table_path(folder, "requests").exists()


def _judged_anew(folder: Path) -> Summary:
    from tailfault.analysis.analyse import analyse
    from tailfault.store.reader import open_run

    return analyse(open_run(folder)).summary


def read_history(folder: Path, runner: str | None = None) -> HistoryContents:
    """A folder that does not exist is an empty history. A copied run that was never gated is of `runner`."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"--history: {folder} is a file; name a folder")
    entries: list[Entry] = []
    warnings, damaged = [], 0
    for path in [*_visible(folder / GATED, "*.json"), *_copies(folder, _DEEPEST)]:
        try:
            entry = _read(path, Entry) if path.parent == folder / GATED else _copied(path, runner)
        except _Damaged as error:
            warnings.append(f"Left out of the history: {path.relative_to(folder).as_posix()} {error}.")
            damaged += path.parent == folder / GATED
            continue
        if entry:
            same = [each for each in entries if each.is_same_run(entry)]
            entries = [each for each in entries if not each.is_same_run(entry)]
            entries.append(reduce(Entry.joined, [*same, entry]))
    return HistoryContents(entries, warnings, damaged)


def save_entry(folder: Path, entry: Entry) -> None:
    write_whole(folder / GATED / f"{entry.id}.json", json_text(entry, indent=None).encode())


def write_whole(path: Path, content: bytes) -> None:
    """Whole or not at all, even while another job writes the same file."""
    mine = path.with_name(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with whole_or_not_at_all(mine) as draft:
            draft.write_bytes(content)
        mine.replace(path)
    except OSError as error:
        if os.path.lexists(mine):
            mine.unlink()
        raise EnvironmentFailure(f"could not write {path}: {error.strerror or error}") from error


def _visible(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def _copies(folder: Path, depth: int) -> Iterator[Path]:
    """Each run folder's summary, and summaries that lie loose at the top under any name."""
    if depth < _DEEPEST and ((folder / SUMMARY).exists() or (folder / MANIFEST).exists()):
        yield folder / SUMMARY
        return
    for path in _visible(folder, "*"):
        if path.is_dir():
            if depth and not (depth == _DEEPEST and path.name == GATED):
                yield from _copies(path, depth - 1)
        elif depth == _DEEPEST and path.suffix.lower() == ".json" and path.name != DECISION:
            yield path


def _copied(path: Path, runner: str | None) -> Entry | None:
    summary = _read(path, Summary)
    if _is_outdated(summary, path.parent):
        with contextlib.suppress(BadInput):  # with damaged records, the summary still says something
            summary = _judged_anew(path.parent)
    try:
        entry = Entry.of(summary, runner)
    except KeyError as error:
        raise _Damaged(f"lacks {error}") from error
    if not path.with_name(DECISION).exists():
        return entry
    try:
        decision = _read(path.with_name(DECISION), Decision)
    except _Damaged as error:
        raise _Damaged(f"lies beside a {DECISION} that {error}") from error
    if decision.id != entry.id and not (entry.started and decision.started_at == entry.started_at):
        return entry
    if not decision.dry_run:
        return entry.joined(entry.ruled(decision.ruling))
    return entry if decision.ruling.outcome in ACCEPTED and not decision.ruling.over else None


def _read(path: Path, model: type[Model]) -> Model:
    """A newer format is refused: to skip it would quietly turn the gate into an advisory one."""
    try:
        if not path.is_file():
            raise _Damaged("is missing")
        if path.stat().st_size > _MOST_BYTES:
            raise _Damaged("is too large to be one of tailfault's")
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise _Damaged(f"cannot be read ({error.strerror})") from error
    except (ValueError, RecursionError) as error:
        raise _Damaged("is not whole JSON") from error
    found = data.get("format") if isinstance(data, dict) else None
    if isinstance(found, int) and found > model.model_fields["format"].default:
        raise BadInput(f"{path} has format {found}, which a newer tailfault wrote; upgrade this one")
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "its top level"
        raise _Damaged(f"is not as tailfault writes it ({where}: {problem['msg'].lower()})") from error
