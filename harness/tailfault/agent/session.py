"""One run's hold on a node: snapshot, journal, install; and in the end restore and compare."""

from __future__ import annotations

import contextlib
import socket
from typing import Any

from tailfault.agent import undo
from tailfault.agent.changes import ChangeError, Port, PortChange, Selector, Step
from tailfault.agent.journal import Journal, JournalFile, take_snapshot
from tailfault.agent.kernel.network import KERNEL_ERRORS, Network
from tailfault.agent.kernel.nftables import Tables
from tailfault.agent.lines import Message
from tailfault.agent.switches.kinds import make_switches
from tailfault.agent.switches.switch import Site, Switch
from tailfault.agent.timeline import Timeline


class NodeSession:
    """The constructor only reads, so a failure in it leaves nothing to undo."""

    def __init__(self, network: Network, orders: Message) -> None:
        token = orders["token"]
        steps = [Step.decode(step) for step in orders["steps"]]
        names = sorted({step.change.port.interface for step in steps if isinstance(step.change, PortChange)})
        interfaces = network.interfaces()
        for name in names:
            if name not in interfaces or not interfaces[name].is_up:
                raise ChangeError(
                    f"{name} is {'down' if name in interfaces else 'gone'}, so no fault could bite"
                )
        self._site = Site(
            network=network,
            tables=Tables(f"tailfault_{token}"),
            token=token,
            seed=orders["seed"],
            steps=steps,
            workloads={name: Selector.decode(fields) for name, fields in orders["workloads"].items()},
            spared=[Selector.decode(fields) for fields in orders["spared"]],
            sinks={name: Selector.decode(fields) for name, fields in orders["sinks"].items()},
            control_addresses=orders["control_addresses"],
            journalled=orders["journal"],
        )
        self._by_step = make_switches(self._site)
        self._switches: list[Switch[Any]] = list(dict.fromkeys(self._by_step.values()))
        self._journal = self._plan_journal(names)
        self._file = JournalFile.create(token, self._journal) if orders["journal"] else None

    def _plan_journal(self, names: list[str]) -> Journal:
        table = self._site.tables.name
        undos = [undo.plan_undo(undo.delete_tables, f"delete the nftables table {table}", name=table)]
        undos += [step for switch in self._switches for step in switch.undos()]
        rerouted = sorted(
            {switch.first.port.interface for switch in self._switches if switch.disturbs_routes}
        )
        indexes = {name: socket.if_nametoindex(name) for name in names}
        return Journal(undos, indexes, rerouted, take_snapshot(self._site.network, names, rerouted))

    def install(self) -> Message:
        """Returns what each fault that delays packets does it with, and what the user should know."""
        for switch in self._switches:
            try:
                switch.install()
            except KERNEL_ERRORS as error:
                raise ChangeError(f"cannot set up {switch.fault}: {error}") from error
        mechanisms = {switch.fault: switch.mechanism for switch in self._switches if switch.mechanism}
        return {"mechanisms": mechanisms, "notes": self._site.notes}

    def timeline(self, zero: float) -> Timeline:
        return Timeline(self._site.steps, self._by_step, zero, self._journal.vanished)

    def queue_lanes(self) -> dict[Port, list[str]]:
        return {port: sorted(lanes) for port, lanes in self._site.queue_lanes.items() if lanes}

    def sample(self) -> list[tuple[str, str, float]]:
        """The port, series and value of each reading. A switch that has failed says so when its step ends."""
        readings: dict[tuple[str, str], float] = {}
        for switch in self._switches:
            with contextlib.suppress(*KERNEL_ERRORS):
                for series, value in switch.sample().items():
                    key = (str(switch.first.port), series)
                    readings[key] = max(value, readings.get(key, value))
        return [(port, series, value) for (port, series), value in readings.items()]

    def heal(self) -> list[str]:
        """Returns what is left. Helpers end before the tables go, so that no held packet is lost."""
        for helper in self._site.helpers:
            helper.close()
        with contextlib.suppress(OSError):
            self._site.tables.delete()
        self._site.tables.close()
        return (self._file or self._journal).restore(self._site.network)
