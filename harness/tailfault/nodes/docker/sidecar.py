"""`python -m tailfault.nodes.docker.sidecar SPEC COMMAND...`: a container that looks like a local process.

It creates the container, joins its own standard streams to the container's, and ends with it. As a process of
its own it outlives a killed controller for long enough to remove what it had begun to create. If it is killed
itself, the engine closes the container's input, on which the container ends and is removed.
"""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from docker.errors import APIError
from docker.types import LogConfig

from tailfault.errors import EnvironmentFailure
from tailfault.nodes.docker.engine import DEADLINE_S, SIDECAR_LABEL, Engine

OWNER_LABEL = "tailfault.owner"

_FRAME_HEADER = struct.Struct(">B3xI")
_CHUNK_BYTES = 1 << 16
_KILL_THE_CONTAINER = signal.SIGUSR1


@dataclass(frozen=True)
class SidecarSpec:
    engine: str
    target: str
    """The id of the container whose network it joins."""
    role: str
    image: str
    grace_s: int
    """How long it has to end once it is told to."""
    capabilities: list[str] = field(default_factory=list)
    binds: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)


class SidecarProcess(subprocess.Popen[bytes]):
    """The controller's end."""

    def __init__(self, spec: SidecarSpec, command: Sequence[str]) -> None:
        pipe = subprocess.PIPE
        words = [
            sys.executable,
            "-P",
            "-m",
            "tailfault.nodes.docker.sidecar",
            json.dumps(asdict(spec)),
            *command,
        ]
        super().__init__(words, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)

    def kill(self) -> None:
        """Kills the container, and leaves its stand-in to remove it."""
        self.send_signal(_KILL_THE_CONTAINER)


class Sidecar:
    def __init__(self, spec: SidecarSpec, command: list[str]) -> None:
        self._spec, self._command = spec, command
        self._must_die = threading.Event()
        signal.signal(_KILL_THE_CONTAINER, lambda *_: self._must_die.set())
        self._engine = Engine(spec.engine)
        self._id = ""
        self._status = 1

    def run(self) -> int:
        self._remove_never_started()
        with self._engine.asked_to("start a sidecar"), self._created():
            attached = self._engine.api.attach_socket(
                self._id, {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1}
            )
            stream = getattr(attached, "_sock", attached)
            stream.settimeout(None)
            # Asked first, since a container that ends at once would be gone before the question came.
            removal = threading.Thread(target=self._await_removal, daemon=True)
            removal.start()
            self._engine.api.start(self._id)
            threading.Thread(target=self._pass_input, args=(stream,), daemon=True).start()
            threading.Thread(target=self._kill_when_told, daemon=True).start()
            _pass_output(stream)
            removal.join(DEADLINE_S)
        return self._status

    @contextlib.contextmanager
    def _created(self) -> Iterator[None]:
        spec, api = self._spec, self._engine.api
        host = api.create_host_config(
            network_mode=f"container:{spec.target}",
            cap_add=spec.capabilities,
            security_opt=["no-new-privileges"],
            binds=spec.binds,
            auto_remove=True,
            init=True,
            log_config=LogConfig(type="none"),
        )
        self._id = api.create_container(
            spec.image,
            entrypoint=self._command,
            command=[],
            stdin_open=True,
            user="0",
            environment=spec.environment,
            labels={SIDECAR_LABEL: spec.role, OWNER_LABEL: f"{socket.gethostname()}:{os.getpid()}"},
            healthcheck={"test": ["NONE"]},
            stop_signal="SIGTERM",
            stop_timeout=spec.grace_s,
            use_config_proxy=False,
            host_config=host,
        )["Id"]
        try:
            yield
        finally:
            self._remove(self._id)

    def _await_removal(self) -> None:
        """The one call without a deadline: it lasts as long as the container, and `run` bounds the rest."""
        with contextlib.suppress(OSError, EnvironmentFailure):
            self._status = Engine(self._spec.engine).api.wait(self._id, condition="removed")["StatusCode"]

    def _pass_input(self, stream: Any) -> None:
        with contextlib.suppress(OSError):
            while chunk := os.read(0, _CHUNK_BYTES):
                stream.sendall(chunk)
        with contextlib.suppress(OSError):
            _finish_writing(stream)
        self._must_die.wait(self._spec.grace_s)
        self._must_die.set()

    def _kill_when_told(self) -> None:
        self._must_die.wait()
        self._remove(self._id)
        os.kill(os.getpid(), signal.SIGKILL)

    def _remove(self, container: str) -> None:
        with contextlib.suppress(APIError, OSError):  # as a rule, it has removed itself
            self._engine.api.remove_container(container, force=True, v=True)

    def _remove_never_started(self) -> None:
        """Docker removes only containers that have run, so one stays if its owner died before the start."""
        with self._engine.asked_to("list its containers"):
            rows = self._engine.api.containers(all=True, filters={"label": OWNER_LABEL, "status": "created"})
        for row in rows:
            if _has_died(row["Labels"][OWNER_LABEL]):
                self._remove(row["Id"])


def _has_died(owner: str) -> bool:
    machine, _, pid = owner.rpartition(":")
    if machine == socket.gethostname() and pid.isdigit():
        try:
            os.kill(int(pid), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def _finish_writing(stream: Any) -> None:
    if isinstance(stream, socket.socket):
        # A TLS socket's own shutdown would stop decrypting what is still to come.
        socket.socket.shutdown(stream, socket.SHUT_WR)
    else:
        stream.shutdown(socket.SHUT_WR)


def _pass_output(stream: Any) -> None:
    """Reads to the end even if nobody listens, so that a healing agent is never held up."""
    pending = bytearray()
    while chunk := stream.recv(_CHUNK_BYTES):
        pending += chunk
        while len(pending) >= _FRAME_HEADER.size:
            descriptor, size = _FRAME_HEADER.unpack_from(pending)
            if len(pending) < (end := _FRAME_HEADER.size + size):
                break
            with contextlib.suppress(OSError):
                _write_all(1 if descriptor == 1 else 2, bytes(pending[_FRAME_HEADER.size : end]))
            del pending[:end]


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def main() -> int:
    try:
        return Sidecar(SidecarSpec(**json.loads(sys.argv[1])), sys.argv[2:]).run()
    except EnvironmentFailure as error:
        with contextlib.suppress(OSError):
            _write_all(2, f"{error}\n".encode())
        return 1


if __name__ == "__main__":
    os._exit(main())
