"""Runs the user's own start and stop commands, and sees to it that nothing of the first outlives the second.

While a command is on, a locked marker file says so. One that can be locked was left by a crash.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from tailfault.agent.changes import ChangeError
from tailfault.agent.helpers.messages import BeginCommand, CheckCommand, HaltCommand, StartRunner
from tailfault.agent.helpers.work import Work, serve
from tailfault.agent.kernel.processes import carrying
from tailfault.wire.messages import Handlers

STOP_PATIENCE_S = 30.0

_TAG = "TAILFAULT_COMMAND"
_TERM_PATIENCE_S = 2.0
_KEPT_BYTES = 2000
_QUOTED_LINES = 3
_SHORTEST_HIDDEN = 6


class _ErrorStream:
    """The end of what the commands write to their standard error. It is read at once, so none has to wait."""

    def __init__(self) -> None:
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        self._kept = b""
        self._turn = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def take(self) -> str:
        """The last lines since the last call. Any variable may hold a secret, so its name stands for it."""
        with self._turn:
            self._read()
            kept, self._kept = self._kept, b""
        text = kept.decode(errors="replace")
        if len(kept) == _KEPT_BYTES:  # its first word was cut, and may be the rest of a secret
            text = " ".join(text.split(None, 1)[1:])
        for name, value in sorted(os.environ.items(), key=lambda each: -len(each[1])):
            if len(value) >= _SHORTEST_HIDDEN:
                text = text.replace(value, f"${name}")
        return "; ".join([line.strip() for line in text.splitlines() if line.strip()][-_QUOTED_LINES:])

    def _listen(self) -> None:
        while select.select([self._reader], [], []):
            with self._turn:
                self._read()

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._kept = (self._kept + os.read(self._reader, 1 << 20))[-_KEPT_BYTES:]


class CommandRunner(Work):
    def __init__(self, order: StartRunner) -> None:
        for command in filter(None, (order.start, order.stop)):
            if shutil.which(command[0]) is None:
                raise ChangeError(f'there is no program "{command[0]}" on this node')
        self._start, self._stop, self._tag = order.start, order.stop, order.tag
        self._marker = Path(order.marker) if order.marker else None
        self._lock: IO[str] | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._errors = _ErrorStream()

    def handlers(self) -> Handlers:
        return dict(
            [
                BeginCommand.handled_by(self._on_run),
                CheckCommand.handled_by(self._on_check),
                HaltCommand.handled_by(self._on_halt),
            ]
        )

    def _on_run(self, order: BeginCommand) -> None:
        self._errors.take()
        if self._marker:
            self._lock = self._marker.open("w")
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._process = _spawn(self._start, self._tag, self._errors.writer)

    def _on_check(self, order: CheckCommand) -> None:
        self._check()

    def _on_halt(self, order: HaltCommand) -> None:
        try:
            self._check()
        finally:
            self._halt()

    def _check(self) -> None:
        if self._process and (status := self._process.poll()):
            raise self._explained(f"`start` ended with status {status}")

    def _halt(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        self._errors.take()
        try:
            _wind_down(self._stop, self._tag, process, self._errors.writer)
        except ChangeError as error:
            raise self._explained(str(error)) from error
        if self._marker and self._lock:
            self._marker.unlink()
            self._lock.close()

    def _explained(self, what: str) -> ChangeError:
        said = self._errors.take()
        return ChangeError(f"{what}: {said}" if said else what)

    def advance(self) -> None:
        pass

    def finish(self) -> None:
        with contextlib.suppress(ChangeError):  # the marker stays, so the journal tries again and says so
            self._halt()


def finish_abandoned(stop: Sequence[str], tag: str, marker: Path) -> None:
    """Waits for a runner that is still winding down, and does its work if it died."""
    with contextlib.suppress(FileNotFoundError), marker.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if marker.exists():
            _wind_down(stop, tag, None, subprocess.DEVNULL)
            marker.unlink()


def _wind_down(stop: Sequence[str], tag: str, started: subprocess.Popen[bytes] | None, errors: int) -> None:
    try:
        status = _spawn(stop, tag, errors).wait(STOP_PATIENCE_S) if stop else 0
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


def _spawn(command: Sequence[str], tag: str, errors: int) -> subprocess.Popen[bytes]:
    nowhere = subprocess.DEVNULL
    environment = {**os.environ, _TAG: tag}
    return subprocess.Popen(
        command, stdin=nowhere, stdout=nowhere, stderr=errors, env=environment, start_new_session=True
    )


if __name__ == "__main__":
    serve(StartRunner, CommandRunner)
