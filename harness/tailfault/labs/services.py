"""What the load meets at the lab's far end: the simulated server, or the relay to a user's own."""

from collections.abc import Mapping

from tailfault.errors import EnvironmentFailure
from tailfault.labs.lab import LiveLab
from tailfault.nodes.child import Child, Message
from tailfault.nodes.node import LocalNode
from tailfault.records import LAG_SERIES, Sample
from tailfault.sim.settings import SimulatorSettings

Address = tuple[str, int]

_RELAY = "tailfault.labs.relay"


class Services:
    """Each workload gets a port of its own, by which the agents tell its packets from the others'."""

    def __init__(self, lab: LiveLab) -> None:
        self._lab = lab
        self._children: dict[str, Child] = {}

    def serve(
        self, targets: Mapping[str, Address | None], host: str, simulator: SimulatorSettings
    ) -> dict[str, Address]:
        """Where each workload connects in place of its target. None is the simulated server."""
        topology = self._lab.topology
        node = self._lab.node(topology.services or topology.generators)
        served = {"simulator": [name for name, target in targets.items() if target is None]}
        if served["simulator"]:
            order: Message = {
                "listeners": len(served["simulator"]),
                "settings": simulator.model_dump(mode="json"),
            }
            self._children["simulator"] = node.start("the simulated server", "tailfault.sim")
            self._children["simulator"].send({"type": "serve", "host": host, **order})
        served["relay"] = [name for name, target in targets.items() if target and topology.disposable]
        if served["relay"]:
            assert isinstance(node, LocalNode)
            order = {"upstreams": [targets[name] for name in served["relay"]], "enter": node.command(_RELAY)}
            self._children["relay"] = LocalNode().start("the relay", _RELAY)
            self._children["relay"].send({"type": "serve", "host": host, **order})
        return {
            name: (host, port)
            for role, child in self._children.items()
            for name, port in zip(served[role], child.expect("serving", 60)["ports"], strict=True)
        }

    def poll(self, zero: float) -> list[Sample]:
        """Their lag and state. Raises if one has died, since the failures that follow would be ours."""
        samples = []
        for role, child in self._children.items():
            for message in child.drain():
                samples += [sample for sample in _samples_in(message, role, zero) if sample.at_s >= 0]
            if child.gone:
                raise EnvironmentFailure(child.obituary())
        return samples

    def close(self) -> None:
        for child in self._children.values():
            child.close()


def _samples_in(message: Message, role: str, zero: float) -> list[Sample]:
    if message["type"] == "lag":
        return [Sample(message["at"] - zero, role, LAG_SERIES, message["lag_ms"])]
    if message["type"] == "state":
        return [
            Sample(message["at"] - zero, f"{role} {engine}", series, value)
            for engine, state in message["engines"].items()
            for series, value in state.items()
        ]
    return []
