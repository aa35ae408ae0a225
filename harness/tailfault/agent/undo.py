"""The steps that put a node back. Each is safe to run twice, or when its change was never made."""

from __future__ import annotations

import contextlib
import glob
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tailfault.agent.changes import ChangeError
from tailfault.agent.helpers.command_runner import finish_abandoned
from tailfault.agent.kernel import link_state, nftables
from tailfault.agent.kernel.network import KERNEL_ERRORS, Network, forget_path_mtus, read_sysctl, write_sysctl
from tailfault.agent.kernel.policy import PolicyTable
from tailfault.agent.kernel.qdiscs import Bottleneck

Undo = dict[str, Any]
"""`do` names a function below, `what` says in words what it restores, and the rest are its arguments."""


def delete_tables(network: Network, name: str) -> None:
    with contextlib.closing(nftables.Tables(name)) as tables:
        tables.delete()


def delete_lane(network: Network, name: str) -> None:
    if name in network.interfaces():
        network.delete_link(name)


def restore_mtu(network: Network, interface: str, mtu: int) -> None:
    if network.mtu(interface) != mtu:
        network.set_mtu(interface, mtu)


def bring_up(network: Network, interface: str, marker: str) -> None:
    """Only if the marker says that we have it down: at any other time its state is the operator's."""
    for draft in Path(marker).parent.glob(f"{glob.escape(Path(marker).stem)}.*.draft"):
        draft.unlink(missing_ok=True)
    with contextlib.suppress(FileNotFoundError):
        link_state.SavedLinkState(**json.loads(Path(marker).read_text())).restore(network)
        Path(marker).unlink()


def restore_bottleneck(network: Network, interface: str, bytes_per_s: int, limit_bytes: int) -> None:
    network.qdiscs.prune(interface)
    network.qdiscs.set_bottleneck(interface, Bottleneck(bytes_per_s, limit_bytes), network.mtu(interface))


def delete_routes(network: Network, destinations: list[str], gateway: str) -> None:
    network.delete_detours(destinations, gateway)


def delete_policy(network: Network, table: int) -> None:
    with contextlib.closing(PolicyTable(table)) as ours:
        ours.clear()
        if any(ours.size()):
            raise ChangeError("some are still there")


def restore_sysctl(network: Network, name: str, usual: int, ours: int) -> None:
    """A value that is neither is the operator's."""
    if read_sysctl(name) == ours:
        write_sysctl(name, usual)


def forget_learned_mtus(network: Network) -> None:
    forget_path_mtus()


def stop_command(network: Network, stop: list[str], tag: str, marker: str) -> None:
    finish_abandoned(stop, tag, Path(marker))


_STEPS: tuple[Callable[..., None], ...] = (
    delete_tables,
    delete_lane,
    restore_mtu,
    bring_up,
    restore_bottleneck,
    delete_routes,
    delete_policy,
    restore_sysctl,
    forget_learned_mtus,
    stop_command,
)


def plan_undo(step: Callable[..., None], what: str, **arguments: Any) -> Undo:
    return {"do": step.__name__, "what": what, **arguments}


def perform(network: Network, undo: Undo) -> None:
    steps = {step.__name__: step for step in _STEPS}
    steps[undo["do"]](network, **{key: value for key, value in undo.items() if key not in ("do", "what")})


def perform_all(network: Network, undos: list[Undo]) -> list[str]:
    """Runs every step whatever becomes of the others, and returns what could not be done."""
    failures = []
    for undo in undos:
        try:
            perform(network, undo)
        except KERNEL_ERRORS as error:
            failures.append(f"could not {undo['what']}: {error}")
    return failures
