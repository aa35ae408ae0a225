"""What the node's processes carry in their environments."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from tailfault.agent.lines import Message


def ssh_connection() -> Message | None:
    """The SSH session that we run in. sudo hides it from us, but our ancestors still have it."""
    pid = os.getpid()
    with contextlib.suppress(OSError, ValueError):
        while pid > 1:
            if session := _variable(pid, "SSH_CONNECTION"):
                client, _, server, port = session.split()
                return {"client": _bare(client), "server": _bare(server), "port": int(port)}
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return None


def carrying(name: str, value: str) -> list[int]:
    """The live processes that were started with this variable, however they have detached since."""
    pids = [int(folder.name) for folder in Path("/proc").glob("[0-9]*")]
    return [pid for pid in pids if _variable(pid, name) == value]


def _variable(pid: int, name: str) -> str | None:
    with contextlib.suppress(OSError):
        for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
            if entry.startswith(f"{name}=".encode()):
                return entry[len(name) + 1 :].decode(errors="replace")
    return None


def _bare(address: str) -> str:
    return address.partition("%")[0]
