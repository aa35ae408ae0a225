"""A command on an SSH host, in the shape of a local process. Its connection ends when it does."""

import contextlib
import io
import subprocess
import threading
import time
from collections.abc import Callable
from typing import IO, Any

from tailfault.nodes.ssh.connection import BROKEN, SshConnection

NO_STATUS = 255
"""As with `ssh`: the connection was lost, or a signal ended the command."""

_UNANSWERED_CHECKS = 4
_LAST_OUTPUT_S = 2.0


class SshProcess:
    def __init__(self, connection: SshConnection, command: str) -> None:
        self._connection, self._command = connection, command
        self._channel = channel = connection.run(command)
        self._ended = threading.Event()
        self._status = NO_STATUS
        self._exit_reason = b""
        self.stdin: IO[bytes] | None = io.BufferedWriter(_Input(channel.send, channel.shutdown_write))
        self.stdout: IO[bytes] | None = io.BufferedReader(_Output(channel.recv), 1 << 16)
        self.stderr: IO[bytes] | None = io.BufferedReader(_Output(self._read_errors))
        threading.Thread(target=self._watch, daemon=True).start()

    def wait(self, timeout: float | None = None) -> int:
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired(self._command, timeout or 0)
        return self._status

    def kill(self) -> None:
        """Drops the connection. Our programs end when their input closes."""
        self._connection.close()

    def _watch(self) -> None:
        channel, host = self._channel, self._connection.route[-1]
        answered = self._await_status()
        # The status can overtake the last of the output.
        deadline = time.monotonic() + _LAST_OUTPUT_S
        while answered and not channel.closed and time.monotonic() < deadline:
            time.sleep(0.005)
        if channel.exit_status >= 0:
            self._status = channel.exit_status
        elif not answered:
            self._exit_reason = f"\n{host} was silent for {self._connection.timeout_s:g} s\n".encode()
        elif channel.eof_received:
            self._exit_reason = f"\na signal ended it on {host}\n".encode()
        else:
            self._exit_reason = f"\nthe connection to {host} was lost\n".encode()
        self._connection.close()
        self._ended.set()

    def _await_status(self) -> bool:
        """False if the host falls silent. Checks are counted, so a pause of our own is not blamed on it."""
        connection, unanswered = self._connection, 0
        while unanswered < _UNANSWERED_CHECKS:
            before = connection.packets_received
            connection.ask_for_a_sign_of_life()
            if self._channel.status_event.wait(connection.timeout_s / _UNANSWERED_CHECKS):
                return True
            unanswered = unanswered + 1 if connection.packets_received == before else 0
        return False

    def _read_errors(self, size: int) -> bytes:
        """The command's own, and then ours if it ended without a status."""
        with contextlib.suppress(*BROKEN):
            if data := self._channel.recv_stderr(size):
                return data
        self._ended.wait()
        data, self._exit_reason = self._exit_reason[:size], self._exit_reason[size:]
        return data


class _Output(io.RawIOBase):
    def __init__(self, receive: Callable[[int], bytes]) -> None:
        self._receive = receive

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._receive(len(buffer))
        except BROKEN:
            return 0
        buffer[: len(data)] = data
        return len(data)


class _Input(io.RawIOBase):
    _PACKET_BYTES = 1 << 15

    def __init__(self, send: Callable[[bytes], int], finish: Callable[[], None]) -> None:
        self._send, self._finish = send, finish

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with contextlib.suppress(*BROKEN):
            if sent := self._send(bytes(data[: self._PACKET_BYTES])):
                return sent
        raise BrokenPipeError

    def close(self) -> None:
        with contextlib.suppress(*BROKEN):
            self._finish()
        super().close()
