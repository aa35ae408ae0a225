"""Which nodes a run may have changed, kept on the controller's machine so that `recover` knows where to look.

A live run holds a lock on its entry. What to undo is not here: that is in each node's own journal.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter, ValidationError

from tailfault.errors import EnvironmentFailure, reason
from tailfault.nodes.settings import NodeSettings
from tailfault.settings import Settings


class WayBack(Settings):
    node: NodeSettings
    journals: str | None = None
    """The folder on the node in which its agent kept the journal."""


_NODES = TypeAdapter(dict[str, WayBack])


class LedgerEntry:
    def __init__(self, path: Path, file: IO[bytes], nodes: Mapping[str, WayBack]) -> None:
        self.path, self._file, self.nodes = path, file, nodes

    @property
    def token(self) -> str:
        return self.path.stem

    @classmethod
    def create(cls, token: str, nodes: Mapping[str, WayBack]) -> "LedgerEntry":
        path = _folder() / f"{token}.json"
        try:
            with contextlib.ExitStack() as half_made:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                file = half_made.enter_context(path.open("xb"))
                half_made.callback(path.unlink, missing_ok=True)
                fcntl.flock(file, fcntl.LOCK_EX)
                file.write(_NODES.dump_json(dict(nodes), exclude_defaults=True))
                file.flush()
                half_made.pop_all()
        except OSError as error:
            raise EnvironmentFailure(
                f"cannot note in {path.parent} which nodes this run changes ({reason(error)}), so it changes"
                " none; set XDG_STATE_HOME to a folder that you can write"
            ) from error
        return cls(path, file, nodes)

    def close(self, settled: bool) -> None:
        """The entry stays for as long as a node may need `recover`."""
        if settled:
            # One that can't be removed only costs the next `recover` a visit.
            with contextlib.suppress(OSError):
                self.path.unlink()
        self._file.close()


def unsettled_runs() -> Iterator[LedgerEntry | str]:
    """Each run that is over and may have left something; or why an entry cannot be read."""
    for path in sorted(_folder().glob("*.json")):
        try:
            file = path.open("rb")
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # An empty one was cut short as it was written, which is before any change.
            yield LedgerEntry(path, file, _NODES.validate_json(file.read() or b"{}"))
        except (BlockingIOError, FileNotFoundError):
            continue
        except OSError as error:
            yield f"{path} cannot be read: {reason(error)}"
        except ValidationError as error:
            why = error.errors()[0]["msg"]
            yield f"{path} names nodes that can't be used ({why}); mend that, or delete it"


def _folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "tailfault"
