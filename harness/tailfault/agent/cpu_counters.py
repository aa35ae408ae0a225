"""CPU pressure and throttling, and whose they are.

An agent that entered a network still has the cgroup and the /proc of where it came from. So it reads those of
the node's main process, and only if that process is in the network that the agent is in.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_FIRST_PID_NAMESPACE = "pid:[4026531836]"
_PRESSURE = re.compile(rb"some .*total=(\d+)")
_THROTTLED = re.compile(rb"throttled_(usec|time) (\d+)")
_PER_MS = {b"usec": 1e3, b"time": 1e6}


def machine_files(proc: Path = Path("/proc")) -> list[Path]:
    return [file for file in [proc / "pressure/cpu"] if cpu_readings([file])]


def node_files(process: int, proc: Path = Path("/proc")) -> list[Path]:
    """The files that speak of the host or container whose main process this is; none if it isn't ours."""
    try:
        # Each network has its own inodes here, and unlike ns/net they are open to every user.
        if not (proc / f"{process}/net/dev").samefile(proc / "self/net/dev"):
            return []
        if process == 1 and str((proc / "self/ns/pid").readlink()) == _FIRST_PID_NAMESPACE:
            return machine_files(proc)
        groups = _cgroups((proc / f"{process}/cgroup").read_text(), (proc / "self/mountinfo").read_text())
    except OSError:
        return []
    files = [group / name for group in groups for name in ("cpu.pressure", "cpu.stat")]
    return [file for file in files if cpu_readings([file])]


def cpu_readings(files: list[Path]) -> dict[str, float]:
    readings = {}
    for file in files:
        with contextlib.suppress(OSError):
            content = file.read_bytes()
            if found := _PRESSURE.match(content):
                readings["cpu_waiting_ms"] = int(found[1]) / 1e3
            elif found := _THROTTLED.search(content):
                readings["cpu_throttled_ms"] = int(found[2]) / _PER_MS[found[1]]
    return readings


def _cgroups(membership: str, mounts: str) -> Iterator[Path]:
    """The folders of a process's version 2 cgroup and its version 1 `cpu` one, where they are mounted."""
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        # systemd moves itself into init.scope, beneath the container that it runs in.
        group = PurePosixPath(path.removesuffix("init.scope"))
        if ".." in group.parts or (controllers and "cpu" not in controllers.split(",")):
            continue
        for mount in mounts.splitlines():
            _, _, _, root, point, *_, kind, _, options = mount.split(" ")
            fits = kind == "cgroup" and "cpu" in options.split(",") if controllers else kind == "cgroup2"
            if fits and group.is_relative_to(root):
                yield Path(point, group.relative_to(root))
                break
