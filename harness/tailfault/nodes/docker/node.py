"""A running container as a node. Our processes join its network only, so its image needs nothing in it."""

import contextlib
import os
import socket
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from tailfault import __version__
from tailfault.errors import BadInput, EnvironmentFailure, suggest
from tailfault.nodes.docker.engine import Container, Engine
from tailfault.nodes.docker.settings import ContainerSettings, current_engine
from tailfault.nodes.docker.sidecar import SidecarProcess, SidecarSpec
from tailfault.nodes.namespaces import enter_prefix
from tailfault.nodes.node import AGENT, CAPTURER, PROBER, LocalNode, NodeGone
from tailfault.nodes.remote import start_remotely
from tailfault.wire.child import Child

USUAL_IMAGE = f"tailfault:{__version__}"

_JOURNALS = "/run/tailfault"
_NET_SYSCTLS = "/run/net-sysctls"
_HEALING_S, _ENDING_S = 45, 2
_CAP_SYS_ADMIN = 21


class ContainerNode:
    """Each start looks the container up again, since a restart gives it another network."""

    def __init__(self, name: str, settings: ContainerSettings) -> None:
        self.name = name
        self._settings = settings
        self._engine = Engine(settings.engine or current_engine())
        self._image = settings.image or USUAL_IMAGE
        owner = self._network_owner()
        self._is_the_host = owner.network_mode == "host"
        if not self._enters(owner):
            self._require_image()

    def start(self, role: str, module: str) -> Child:
        owner = self._network_owner()
        if self._enters(owner):
            return LocalNode(self.name, enter_prefix(f"/proc/{owner.pid}/ns/net")).start(role, module)
        # Our code is sent along, so whatever version of it the image holds is never run.
        launch = partial(SidecarProcess, self._sidecar(owner, role, module))
        try:
            return start_remotely(f"{role} on {self.name}", module, launch)
        except EnvironmentFailure as error:
            raise EnvironmentFailure(
                f"{error}\n  This was in a sidecar, whose Python is that of its `image`, {self._image}."
            ) from error

    def main_process(self) -> int | None:
        """A sidecar sees no cgroup but its own."""
        container = self._running(self._settings.name)
        return container.pid if self._enters(container) else None

    def control_endpoints(self) -> list[tuple[str, int]]:
        """Only a container on its host's network can stand between us and its engine."""
        engine = urlsplit(self._engine.address)
        if not self._is_the_host or engine.scheme not in ("tcp", "ssh"):
            return []
        port = engine.port or (22 if engine.scheme == "ssh" else 2375)
        try:
            found = socket.getaddrinfo(engine.hostname, port, type=socket.SOCK_STREAM)
        except OSError as error:
            raise EnvironmentFailure(
                f"node {self.name}: cannot spare our connection to {self._engine.address}, whose name does"
                " not resolve; give the engine by its address"
            ) from error
        return sorted({(str(address[0]), port) for *_, address in found})

    def _network_owner(self) -> Container:
        """The container itself, or the one whose network it has joined."""
        container = self._running(self._settings.name)
        while container.network_mode.startswith("container:"):
            container = self._running(container.network_mode.removeprefix("container:"))
        if container.network_mode == "host" and not self._settings.allow_host_network:
            raise BadInput(
                f"node {self.name}: the container {self._settings.name} uses its host's network, so a fault"
                " there is a fault on the host itself; if you mean that, set allow_host_network: true"
            )
        return container

    def _running(self, name: str) -> Container:
        container = self._engine.container(name)
        if container is None:
            hint = suggest(name, self._engine.names())
            raise NodeGone(f'node {self.name}: {self._engine.name} has no container "{name}"; {hint}')
        if not container.is_running:
            raise NodeGone(
                f"node {self.name}: the container {container.name} is {container.status}, not running;"
                f" start it with: docker start {container.name}"
            )
        return container

    def _enters(self, container: Container) -> bool:
        if self._settings.via == "sidecar":
            return False
        obstacle = _obstacle_to_entering(container)
        if obstacle and self._settings.via == "enter":
            raise EnvironmentFailure(
                f"node {self.name}: cannot enter {container.name}, because {obstacle}; use via: sidecar"
            )
        return obstacle is None

    def _require_image(self) -> None:
        if not self._engine.has_image(self._image):
            raise EnvironmentFailure(
                f"node {self.name} needs a sidecar, and {self._engine.name} has no image {self._image};"
                f" build it in tailfault's source folder with: docker build --tag {self._image} ."
            )

    def _sidecar(self, owner: Container, role: str, module: str) -> SidecarSpec:
        spec = SidecarSpec(self._engine.name, owner.id, role, self._image, _ENDING_S)
        if module in (CAPTURER, PROBER):
            return replace(spec, capabilities=["NET_RAW"])
        if module != AGENT:
            return spec
        own_folder = os.environ.get("TAILFAULT_JOURNALS")
        is_shared = own_folder and self._engine.is_on_this_machine()
        journals = Path(own_folder).resolve() if own_folder and is_shared else _JOURNALS
        return replace(
            spec,
            capabilities=["NET_ADMIN", "NET_RAW"],
            # Docker makes /proc/sys read-only. Wherever /proc/sys/net is mounted, it shows the network of the
            # process that looks, so this opens the target's network settings and nothing of the host's.
            binds=[f"{journals}:{_JOURNALS}", f"/proc/sys/net:{_NET_SYSCTLS}"],
            environment={"TAILFAULT_JOURNALS": _JOURNALS, "TAILFAULT_NET_SYSCTLS": _NET_SYSCTLS},
            grace_s=_HEALING_S,
        )


def _obstacle_to_entering(container: Container) -> str | None:
    """The engine's pid means some other process here if the engine is remote, or we are in a container."""
    if not _may_join_namespaces():
        return "that needs root on Linux"
    with contextlib.suppress(OSError):
        process = Path(f"/proc/{container.pid}")
        if container.id in (process / "cgroup").read_text() and (process / "ns/net").readlink():
            return None
    return "its process is not one that can be seen from here"


def _may_join_namespaces() -> bool:
    try:
        status = Path("/proc/self/status").read_text()
    except OSError:
        return False
    capabilities = int(status.partition("CapEff:")[2].split()[0], 16)
    return os.geteuid() == 0 and bool(capabilities >> _CAP_SYS_ADMIN & 1)
