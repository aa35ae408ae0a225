"""A run's agents, together: started, given their steps, listened to, and in the end held to account."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from tailfault.agent.changes import Flood, PortChange, Selector
from tailfault.errors import EnvironmentFailure, suggest
from tailfault.experiments.deliveries import Deliveries
from tailfault.experiments.ledger import LedgerEntry
from tailfault.labs.lab import LiveLab
from tailfault.nodes.agent_client import LEASE_S, AgentClient, recover_node
from tailfault.records import LAG_SERIES, Sample
from tailfault.scenario.plan import PlannedStep
from tailfault.store.model import Delivery


class Injector:
    def __init__(self, lab: LiveLab, steps: Sequence[PlannedStep]) -> None:
        self._lab = lab
        self._token = secrets.token_hex(6)
        self._agents: dict[str, AgentClient] = {}
        self._entrusted: list[str] = []
        self._healed: dict[str, list[str]] = {}
        self._ledger: LedgerEntry | None = None
        self._deliveries = Deliveries((), ())
        self._zero = 0.0
        # Every node that outlasts the run gets an agent, which first looks for what earlier runs left.
        needed = [*(planned.node for planned in steps), *_sinks(steps), *lab.ways_back]
        self._names = list(dict.fromkeys(needed))

    def launch(self) -> None:
        for name in self._names:
            self._agents[name] = AgentClient(self._lab.nodes[name])

    def greet(self) -> None:
        for agent in self._agents.values():
            agent.greet()

    def missing_interfaces(self, steps: Sequence[PlannedStep]) -> Iterator[tuple[str, str]]:
        """Each fault that names an interface that its node lacks, and the complaint."""
        for node, _, step in steps:
            known = self._agents[node].interfaces
            if isinstance(step.change, PortChange) and (name := step.change.port.interface) not in known:
                yield step.fault, f'{node} has no interface "{name}"; {suggest(name, known)}'

    def finish_earlier_runs(self) -> list[str]:
        """Restores the nodes on which a crashed run left a journal, and says which those were."""
        notes = []
        for name in self._lab.ways_back:
            recovery = self._agents[name].recover()
            if recovery.leftovers:
                left = "\n  ".join(recovery.leftovers)
                raise EnvironmentFailure(
                    f"an earlier run left {name} changed, and it can't be restored:\n  {left}"
                )
            if recovery.journals:
                notes.append(
                    f"An earlier run had crashed and left changes on {name}; they were undone first."
                )
        return notes

    def addresses(self) -> set[str]:
        """Every address that a node of the lab holds."""
        return {
            each for agent in self._agents.values() for held in agent.interfaces.values() for each in held
        }

    def address_of(self, node: str) -> str:
        topology = self._lab.topology
        if node in topology.addresses:
            return topology.addresses[node]
        interfaces = self._agents[node].interfaces
        linked = [
            link.far.interface for link in topology.links.values() if link.far and link.far.node == node
        ]
        holders = [name for name in linked if interfaces.get(name)] or [
            n for n in interfaces if interfaces[n]
        ]
        if len(set(holders)) != 1:
            raise EnvironmentFailure(
                f"cannot tell at which address others reach {node}; say so in the lab, as"
                f" {node}: {{..., address: ADDRESS}}"
            )
        return interfaces[holders[0]][0]

    def prepare(
        self, steps: Sequence[PlannedStep], workloads: Mapping[str, Selector], seed: int
    ) -> dict[str, str]:
        """Has each agent snapshot, journal and install. Returns facts about how the faults are made."""
        self._deliveries = Deliveries(steps, list(workloads))
        sinks = {name: asdict(self._open_sink(name)) for name in _sinks(steps)}
        nodes = list(dict.fromkeys(planned.node for planned in steps))
        lasting = {name: self._lab.ways_back[name] for name in nodes if name in self._lab.ways_back}
        self._ledger = LedgerEntry.create(self._token, lasting) if lasting else None
        mechanisms: dict[str, set[str]] = {}
        for name in nodes:
            self._entrusted.append(name)
            answer = self._agents[name].ask(
                "prepare",
                "prepared",
                token=self._token,
                seed=seed,
                journal=name in lasting,
                lease_s=LEASE_S,
                steps=[planned.step.encode() for planned in steps if planned.node == name],
                workloads={workload: asdict(selector) for workload, selector in workloads.items()},
                spared=[],
                sinks=sinks,
            )
            for fault, mechanism in answer["mechanisms"].items():
                mechanisms.setdefault(fault, set()).add(mechanism)
        facts = {f"delay in {fault}": " and ".join(sorted(used)) for fault, used in mechanisms.items()}
        kernels = ", ".join(sorted({self._agents[name].kernel for name in nodes}))
        return {"kernel": f"Linux {kernels}", **facts} if nodes else {}

    def start(self, zero: float) -> None:
        self._zero = zero
        for name in self._entrusted:
            agent = self._agents[name]
            agent.child.send({"type": "start", "zero": zero + agent.clock_offset_s})

    @property
    def all_delivered(self) -> bool:
        return self._deliveries.all_in

    def poll(self) -> tuple[list[Delivery], list[Sample], str | None]:
        """What the agents have said, and why the run cannot go on if one of them has ended."""
        deliveries, samples, failure = [], [], None
        for name, agent in self._agents.items():
            for message in agent.child.drain():
                if message["type"] == "step" and (delivery := self._deliveries.add(message)):
                    deliveries.append(delivery)
                elif message["type"] == "samples":
                    at_s = message["at"] - agent.clock_offset_s - self._zero
                    samples += [_sample(at_s, name, *reading) for reading in message["readings"]]
                elif message["type"] == "healed":
                    self._healed[name] = message["leftovers"]
                    failure = f"{agent.child.name} undid its changes and ended, because {message['reason']}"
            if agent.child.gone and failure is None:
                failure = agent.child.obituary()
        return deliveries, samples, failure

    def heal(self) -> list[str]:
        """Ends every agent, and returns what is left on the nodes. A new agent does a dead one's work."""
        agents, self._agents = self._agents, {}
        for agent in agents.values():
            agent.hang_up()
        leftovers = []
        for name, agent in agents.items():
            left = self._healed.get(name, agent.await_healing())
            if name in self._entrusted and name in self._lab.ways_back:
                leftovers += [f"{name}: {what}" for what in (self._recover(name) if left is None else left)]
        if self._ledger:
            self._ledger.close(settled=not leftovers)
            self._ledger = None
        return leftovers

    def _recover(self, name: str) -> list[str]:
        try:
            return recover_node(self._lab.nodes[name]).leftovers
        except EnvironmentFailure as error:
            return [f"its state is unknown, because {error}"]

    def _open_sink(self, node: str) -> Selector:
        address = self.address_of(node)
        port = self._agents[node].ask("listen", "listening", address=address, token=self._token)["port"]
        return Selector(address, port)


def _sinks(steps: Sequence[PlannedStep]) -> list[str]:
    return list(dict.fromkeys(step.change.to for _, _, step in steps if isinstance(step.change, Flood)))


def _sample(at_s: float, node: str, port: str, series: str, value: float) -> Sample:
    return Sample(at_s, "delay line" if series == LAG_SERIES else f"{node} {port}", series, value)
