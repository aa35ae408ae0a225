"""A node behind any command prefix, such as `kubectl exec -i POD --`."""

import functools
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from tailfault.errors import EnvironmentFailure
from tailfault.nodes.remote import start_remotely
from tailfault.wire.child import Child, Process


@dataclass(frozen=True)
class ExecNode:
    name: str
    prefix: tuple[str, ...]
    python: str = "python3"

    def start(self, role: str, module: str) -> Child:
        title = f"{role} on {self.name}"
        return start_remotely(title, module, functools.partial(self._launch, title), self.python)

    def control_endpoints(self) -> list[tuple[str, int]]:
        """Only the command knows how it gets there."""
        return []

    def _launch(self, title: str, command: Sequence[str]) -> Process:
        """In a session of its own, so that Ctrl-C reaches the controller alone."""
        pipe = subprocess.PIPE
        try:
            return subprocess.Popen(
                [*self.prefix, *command], stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
            )
        except OSError as error:
            raise EnvironmentFailure(
                f"could not start {title}: {shlex.quote(self.prefix[0])}: {error.strerror}"
            ) from error
