"""Runs the user's own start and stop commands, and sees to it that nothing of the first outlives the second.

While a command is on, a locked marker file says so. One that can be locked was left by a crash.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import IO

from tailfault.agent.changes import ChangeError
from tailfault.agent.helper import Work, serve
from tailfault.agent.lines import Message
from tailfault.agent.processes import carrying

STOP_PATIENCE_S = 30.0

_TAG = "TAILFAULT_COMMAND"
_TERM_PATIENCE_S = 2.0


class CommandRunner(Work):
    def __init__(self, start: list[str], stop: list[str], tag: str, marker: str | None) -> None:
        for command in filter(None, (start, stop)):
            if shutil.which(command[0]) is None:
                raise ChangeError(f'there is no program "{command[0]}" on this node')
        self._start, self._stop, self._tag = start, stop, tag
        self._marker = Path(marker) if marker else None
        self._lock: IO[str] | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        if self._marker:
            self._lock = self._marker.open("w")
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._process = _spawn(self._start, {_TAG: self._tag})

    def halt(self) -> Message:
        process, self._process = self._process, None
        if process is None:
            return {}
        status = process.poll()
        _wind_down(self._stop, self._tag, process)
        if self._marker and self._lock:
            self._marker.unlink()
            self._lock.close()
        if status:
            raise ChangeError(f"`start` ended with status {status}")
        return {}

    def advance(self) -> None:
        pass

    def finish(self) -> None:
        with contextlib.suppress(ChangeError):  # the marker stays, so the journal tries again and says so
            self.halt()


def finish_abandoned(stop: list[str], tag: str, marker: Path) -> None:
    """Waits for a runner that is still winding down, and does its work if it died."""
    with contextlib.suppress(FileNotFoundError), marker.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if marker.exists():
            _wind_down(stop, tag, None)
            marker.unlink()


def _wind_down(stop: list[str], tag: str, started: subprocess.Popen[bytes] | None) -> None:
    try:
        status = _spawn(stop, {_TAG: tag}).wait(STOP_PATIENCE_S) if stop else 0
    except subprocess.TimeoutExpired:
        raise ChangeError(f"`stop` did not end within {STOP_PATIENCE_S:g} s") from None
    except OSError as error:
        raise ChangeError(f"`stop` could not be run: {error.strerror}") from error
    finally:
        _end_all(tag, started)
    if status:
        raise ChangeError(f"`stop` ended with status {status}")


def _end_all(tag: str, started: subprocess.Popen[bytes] | None) -> None:
    """By their tag, and by their group for those that cleared their environment."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in [*carrying(_TAG, tag), *([-started.pid] if started else [])]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        deadline = time.monotonic() + _TERM_PATIENCE_S
        while carrying(_TAG, tag) and time.monotonic() < deadline:
            time.sleep(0.02)
    if started:
        started.wait()


def _spawn(command: list[str], variables: dict[str, str]) -> subprocess.Popen[bytes]:
    nowhere = subprocess.DEVNULL
    environment = {**os.environ, **variables}
    return subprocess.Popen(
        command, stdin=nowhere, stdout=nowhere, stderr=nowhere, env=environment, start_new_session=True
    )


if __name__ == "__main__":
    serve(CommandRunner)
