"""The record from which a node is restored, written before its first change.

A live agent holds a lock on its journal, so one that can be locked was left by a crash.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

from tailfault.agent.changes import ChangeError
from tailfault.agent.kernel.network import KERNEL_ERRORS, Network
from tailfault.agent.undo import Undo, perform_all

_SO_NETNS_COOKIE = 71
_SETTLE_S = 1.5


@dataclass(frozen=True)
class Journal:
    undos: list[Undo]
    interfaces: dict[str, int]
    """Each one's index."""
    rerouted: list[str]
    """The interfaces whose routes a change can disturb. Others' routes may change under us, and rightly."""
    snapshot: list[str]

    def restore(self, network: Network) -> list[str]:
        """Undoes everything, compares the node with the snapshot, and returns what is still wrong."""
        gone = self.vanished()
        failures = perform_all(network, [undo for undo in self.undos if undo.get("interface") not in gone])
        deadline = time.monotonic() + _SETTLE_S
        try:
            while (differences := self._differences(network)) and time.monotonic() < deadline:
                time.sleep(0.1)
        except KERNEL_ERRORS as error:
            differences = [f"could not read the state to compare it: {error}"]
        return failures + differences

    def vanished(self) -> list[str]:
        """The interfaces that were deleted or replaced, as by a container's restart. Our changes went too."""
        present = socket.if_nameindex()
        return [name for name, index in self.interfaces.items() if (index, name) not in present]

    def _differences(self, network: Network) -> list[str]:
        names = set(self.interfaces) - set(self.vanished())
        before = [fact for fact in self.snapshot if fact.split()[0] in names]
        now = take_snapshot(network, sorted(names), self.rerouted)
        missing = [f"no longer so: {fact}" for fact in before if fact not in now]
        return missing + [f"not so before: {fact}" for fact in now if fact not in before]


def take_snapshot(network: Network, names: list[str], rerouted: list[str]) -> list[str]:
    """The state of these interfaces, a fact a line, each beginning with its interface's name."""
    interfaces, qdiscs = network.interfaces(), network.qdiscs.all()
    facts = []
    for interface in [interfaces[name] for name in names if name in interfaces]:
        name = interface.name
        facts += [f"{name} is {'up' if interface.is_up else 'down'}", f"{name} has MTU {interface.mtu}"]
        facts += [f"{name} has txqueuelen {interface.queue_length}"]
        facts += [
            f"{name} has qdisc {qdisc.kind} {qdisc.handle >> 16:x}: under {qdisc.parent:x}"
            for qdisc in qdiscs
            if qdisc.index == interface.index
        ]
        if name in rerouted:
            facts += network.addresses_and_routes(name)
    return facts


class JournalFile:
    """An open, locked journal."""

    def __init__(self, path: Path, file: IO[str], journal: Journal) -> None:
        self.path, self._file, self.journal = path, file, journal

    @classmethod
    def create(cls, token: str, journal: Journal) -> JournalFile:
        path = journal_folder() / f"{_network_id()}-{token}.json"
        draft = path.with_suffix(".draft")
        try:
            path.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            draft.touch(mode=0o600)
            file = draft.open("w")
            fcntl.flock(file, fcntl.LOCK_EX)
            json.dump(asdict(journal), file)
            file.flush()
            draft.rename(path)
        except OSError as error:
            raise ChangeError(
                f"cannot write its journal in {path.parent} ({error.strerror}), and changes nothing without"
                " one; set TAILFAULT_JOURNALS to a folder that it can write"
            ) from error
        return cls(path, file, journal)

    def restore(self, network: Network) -> list[str]:
        """The journal stays for as long as something is left."""
        leftovers = self.journal.restore(network)
        if not leftovers:
            self.path.unlink()
        self._file.close()
        return leftovers


def is_held(folder: Path, token: str) -> bool:
    """Whether that run's agent on this network is still alive, and has not finished healing."""
    try:
        with (folder / f"{_network_id()}-{token}.json").open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, FileNotFoundError) as error:
        return isinstance(error, BlockingIOError)
    return False


def abandoned(folder: Path) -> Iterator[JournalFile]:
    """This network's journals that no live agent holds. A folder that can't be read is not an empty one."""
    try:
        paths = sorted(folder.iterdir())
    except FileNotFoundError:
        return
    for path in [path for path in paths if path.match(f"{_network_id()}-*.json")]:
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            file = path.open()
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if path.exists():
                yield JournalFile(path, file, Journal(**json.load(file)))


def journal_folder() -> Path:
    """Under /run, because the changes that a journal undoes don't outlast a reboot either."""
    return Path(os.environ.get("TAILFAULT_JOURNALS") or "/run/tailfault")


def _network_id() -> str:
    """A namespace's inode number is used again once it is deleted; its cookie (Linux 5.14+) never is."""
    try:
        with socket.socket() as probe:
            identity = probe.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8).hex()
    except OSError:
        identity = str(Path("/proc/self/ns/net").stat().st_ino)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    return f"{boot[:8]}-{identity}"
