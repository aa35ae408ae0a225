"""A host that we log in to, once for each of our processes there."""

import contextlib
import functools
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tailfault.errors import EnvironmentFailure
from tailfault.nodes.deadline import within
from tailfault.nodes.remote import PATIENCE_S, start_remotely
from tailfault.nodes.ssh.settings import SshSettings
from tailfault.wire.child import Child, Process

if TYPE_CHECKING:
    from tailfault.nodes.ssh.route import SshHop


@dataclass(frozen=True)
class SshNode:
    name: str
    settings: SshSettings
    python: str = "python3"

    def start(self, role: str, module: str) -> Child:
        title = f"{role} on {self.name} ({self.settings.host})"
        patience_s = max(PATIENCE_S, self.settings.timeout)
        return start_remotely(title, module, self._launch, self.python, self.settings.sudo, patience_s)

    def control_endpoints(self) -> list[tuple[str, int]]:
        """A name that only a jump host can resolve is left out."""
        endpoints = []
        for hop in self._route:
            look_up = functools.partial(socket.getaddrinfo, hop.host, hop.port, type=socket.SOCK_STREAM)
            with contextlib.suppress(OSError, UnicodeError):
                found = within(self.settings.timeout, look_up)
                endpoints += [(str(address[0]).partition("%")[0], hop.port) for *_, address in found]
        return list(dict.fromkeys(endpoints))

    @functools.cached_property
    def _route(self) -> "list[SshHop]":
        from tailfault.nodes.ssh.config import SshProblem
        from tailfault.nodes.ssh.route import plan_route

        try:
            return within(self.settings.timeout, functools.partial(plan_route, self.settings))
        except TimeoutError:
            cause = f"reading ssh_config took more than {self.settings.timeout:g} s"
        except SshProblem as problem:
            cause = str(problem)
        raise EnvironmentFailure(f"node {self.name}: {self.settings.host}: {cause}")

    def _launch(self, command: Sequence[str]) -> Process:
        from tailfault.nodes.ssh.config import SshProblem
        from tailfault.nodes.ssh.connection import SshConnection
        from tailfault.nodes.ssh.process import SshProcess

        connection = SshConnection(self._route, self.settings.check_host_key, self.settings.timeout)
        try:
            # No word needs quoting, and the host's shell is meant to expand a `~` in `python`.
            return SshProcess(connection, " ".join(["exec", *command]))
        except SshProblem as problem:
            raise EnvironmentFailure(f"node {self.name}: {problem}") from None
