"""One of our processes, wherever it runs, spoken to in JSON lines over its standard streams.

Every message is an object with a `type`. A child ends when its input closes, so none outlives a controller.
It reports a fatal problem as `{"type": "error", "message": ...}`.
"""

import contextlib
import json
import queue
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import IO, Any, Protocol

from tailfault.errors import EnvironmentFailure, reason

Message = dict[str, Any]

_EACH_END = 300


def quoted(line: bytes) -> str:
    """A line that a process wrote, for a message. A long one keeps both ends, since its cause comes last."""
    text = line.decode(errors="replace").strip()
    return text if len(text) <= 2 * _EACH_END else f"{text[:_EACH_END]} ... {text[-_EACH_END:]}"


class Process(Protocol):
    """The part of `subprocess.Popen` that a remote process can offer too."""

    stdin: IO[bytes] | None
    stdout: IO[bytes] | None
    stderr: IO[bytes] | None

    def wait(self, timeout: float | None = None) -> int: ...

    def kill(self) -> None: ...


class Child:
    """Threads do all the reading and writing, so no call here waits longer than it was told to."""

    def __init__(self, name: str, process: Process) -> None:
        self.name = name
        self.process = process
        self._inbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._held: list[Message] = []
        self._complaints: deque[str] = deque(maxlen=5)
        self._diverted: dict[str, Callable[[Message], None]] = {}
        self._gone = False
        self._listener = threading.Thread(target=self._read_complaints, daemon=True)
        self._listener.start()
        for work in (self._read_messages, self._write_messages):
            threading.Thread(target=work, daemon=True).start()

    @classmethod
    def spawn(cls, name: str, command: Sequence[str]) -> "Child":
        """Starts it in a session of its own, so that Ctrl-C reaches the controller alone."""
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        except OSError as error:
            program = f"{command[0]}: " if error.filename else ""
            raise EnvironmentFailure(f"could not start {name}: {program}{reason(error)}") from error
        return cls(name, process)

    @property
    def gone(self) -> bool:
        """It has closed its output, and everything it said has been taken."""
        return self._gone and not self._held

    def send(self, message: Message) -> None:
        self._outbox.put(json.dumps(message).encode() + b"\n")

    def divert(self, kind: str, handle: Callable[[Message], None]) -> None:
        """Messages of this type go to `handle` as they come, on the reading thread."""
        self._diverted[kind] = handle

    def expect(self, kind: str, timeout_s: float) -> Message:
        """The next message of this type. Others stay for `drain`."""
        deadline = time.monotonic() + timeout_s
        while True:
            for position, message in enumerate(self._held):
                if message["type"] == kind:
                    return self._held.pop(position)
                if message["type"] == "error":
                    raise EnvironmentFailure(f"{self.name}: {self._held.pop(position)['message']}")
            if self._gone:
                raise EnvironmentFailure(self.obituary())
            if not self._take(deadline - time.monotonic()):
                raise EnvironmentFailure(f"{self.name} did not answer within {timeout_s:g} s")

    def drain(self) -> list[Message]:
        """Everything said so far, without waiting."""
        while self._take(0):
            pass
        messages, self._held = self._held, []
        return messages

    def obituary(self) -> str:
        """Why it ended, as far as can be told."""
        self._listener.join(1)
        try:
            status = self.process.wait(1)
        except subprocess.TimeoutExpired:
            how = "stopped answering"
        else:
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        return f"{self.name} {how}" + (f": {self._complaints[-1]}" if self._complaints else "")

    def hang_up(self) -> None:
        """Closes its input, which asks it to end."""
        self._outbox.put(None)

    def close(self, grace_s: float = 3) -> None:
        self.hang_up()
        try:
            self.process.wait(grace_s)
        except subprocess.TimeoutExpired:
            self.process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(grace_s)

    def _take(self, wait_s: float) -> bool:
        try:
            message = self._inbox.get(timeout=max(wait_s, 0))
        except queue.Empty:
            return False
        if message is None:
            self._gone = True
        else:
            self._held.append(message)
        return True

    def _read_messages(self) -> None:
        assert self.process.stdout is not None
        try:
            with contextlib.suppress(OSError), self.process.stdout as lines:
                for line in lines:
                    self._sort(line)
        finally:
            self._inbox.put(None)

    def _sort(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except ValueError:
            message = None
        if isinstance(message, dict) and "type" in message:
            self._diverted.get(message["type"], self._inbox.put)(message)
        else:  # a login banner, or a line cut short by a kill
            self._complain(line)

    def _read_complaints(self) -> None:
        assert self.process.stderr is not None
        with contextlib.suppress(OSError), self.process.stderr as lines:
            for line in lines:
                self._complain(line)

    def _complain(self, line: bytes) -> None:
        if text := quoted(line):
            self._complaints.append(text)

    def _write_messages(self) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(OSError), self.process.stdin as pipe:
            while (line := self._outbox.get()) is not None:
                pipe.write(line)
                pipe.flush()
