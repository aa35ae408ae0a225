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
        """Their own lag. Raises if one has died, since the failures that follow would be ours."""
        samples = []
        for role, child in self._children.items():
            lags = [
                message for message in child.drain() if message["type"] == "lag" and message["at"] >= zero
            ]
            samples += [Sample(lag["at"] - zero, role, LAG_SERIES, lag["lag_ms"]) for lag in lags]
            if child.gone:
                raise EnvironmentFailure(child.obituary())
        return samples

    def close(self) -> None:
        for child in self._children.values():
            child.close()
