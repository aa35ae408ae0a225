"""Copies a run folder, so that one which is read-only or on a full disk can still be sealed and reported."""

import shutil
from pathlib import Path

from tailfault.errors import BadInput, EnvironmentFailure
from tailfault.store.reader import read_manifest
from tailfault.store.seal import seal
from tailfault.store.spool import is_running
from tailfault.store.writer import check_free


def copy_run(folder: Path, copy: Path) -> None:
    """The copy is writable, whatever the original's permissions."""
    manifest, running = read_manifest(folder), is_running(folder)
    check_free(copy)
    if copy.resolve().is_relative_to(folder.resolve()):
        raise BadInput(f"{copy} is inside the run folder; choose an --out beside it")
    try:
        copy.mkdir(parents=True, exist_ok=True)
        # By name, a spool's events come before its tables, and so never claim more than the copy holds.
        for path in sorted(folder.rglob("*")):
            if path.is_dir():
                (copy / path.relative_to(folder)).mkdir()
            elif path.is_file():
                shutil.copyfile(path, copy / path.relative_to(folder))
        if running:  # nobody holds the copy's lock, so it would pass for a killed run
            seal(copy, manifest, running)
    except OSError as error:
        raise EnvironmentFailure(
            f"could not copy {folder} to {copy}: {error}; remove {copy}, and try again"
        ) from error
