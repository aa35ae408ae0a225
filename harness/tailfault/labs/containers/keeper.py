"""Brings a lab up, and takes it down however the run ends.

That is the work of a process of its own, which runs this module, so that it outlives a killed controller.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import select
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from tailfault.errors import EnvironmentFailure
from tailfault.labs.messages import BroughtUp, TakeDown, TakenDown
from tailfault.wire.child import Child
from tailfault.wire.lines import Reader, offer

_DOWN_S = 120.0
_LOCK_WAIT_S = 30.0
_HEALING_S = 2.0
_LAST_LINES = 8


@dataclass(frozen=True)
class Commands:
    up: list[str]
    down: list[str]
    variables: dict[str, str]


@contextlib.contextmanager
def lab_lock(lab: str, engine: str) -> Iterator[IO[bytes]]:
    """A lock that a keeper inherits, so that no run attaches to a lab which another is about to take down."""
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "tailfault-labs")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / hashlib.sha256(f"{engine} {lab}".encode()).hexdigest()[:16]).open("ab")
    except OSError as error:
        raise EnvironmentFailure(
            f"cannot write in {folder} ({error.strerror}); set XDG_STATE_HOME to a folder that you can write"
        ) from error
    with lock:
        deadline = time.monotonic() + _LOCK_WAIT_S
        while not _try_to_lock(lock):
            if time.monotonic() > deadline:
                raise EnvironmentFailure(
                    f"another run brought {lab} up, and will take it down when it ends; wait for it, or"
                    " bring the lab up yourself to share it between runs"
                )
            time.sleep(0.2)
        yield lock


def _try_to_lock(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def brought_up(commands: Commands, lock: IO[bytes], within_s: float) -> Iterator[None]:
    command = [sys.executable, "-P", "-m", "tailfault.labs.containers.keeper", json.dumps(asdict(commands))]
    keeper = Child.spawn(f"`{shlex.join(commands.up)}`", command, [lock.fileno()])
    try:
        if problem := keeper.expect(BroughtUp, within_s).problem:
            raise EnvironmentFailure(f"the lab did not come up: {keeper.name} {problem}")
        yield
    finally:
        try:
            problem = keeper.ask(TakeDown(), _DOWN_S + 20).problem
        except EnvironmentFailure:
            problem = "did not report back"
        keeper.close()
        if problem:
            raise EnvironmentFailure(f"the lab may still be up: `{shlex.join(commands.down)}` {problem}")


def _keep(commands: Commands) -> None:
    environment = os.environ | commands.variables
    offer(BroughtUp(_run(commands.up, environment, until=_is_called_off)))
    try:
        Reader([TakeDown]).receive()
    except EOFError:
        time.sleep(_HEALING_S)  # the controller was killed, and its agents are only now putting things back
    deadline = time.monotonic() + _DOWN_S
    offer(TakenDown(_run(commands.down, environment, until=lambda: time.monotonic() > deadline)))


def _is_called_off() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0])


def _run(command: list[str], environment: dict[str, str], until: Callable[[], bool]) -> str | None:
    """What went wrong, if anything did."""
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        except OSError as error:
            return f"could not be started: {error.strerror}"
        while process.poll() is None:
            if until():
                _stop(process)
                return "did not finish in time"
            time.sleep(0.05)
        if process.returncode == 0:
            return None
        output.seek(0)
        lines = [line.strip() for line in output.read().decode(errors="replace").splitlines()]
        return "\n  ".join([f"ended with status {process.returncode}:", *filter(None, lines[-_LAST_LINES:])])


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    try:
        process.wait(10)
    except subprocess.TimeoutExpired:
        process.kill()


if __name__ == "__main__":
    _keep(Commands(**json.loads(sys.argv[1])))
