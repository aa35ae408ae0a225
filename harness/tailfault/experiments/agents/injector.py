"""A run's agents, together: started, given their steps, listened to, and in the end made to heal."""

import contextlib
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from math import inf
from pathlib import Path

from tailfault.agent.changes import Flood, LinkDown, Repeat, Selector
from tailfault.agent.messages import (
    CutShort,
    Healed,
    Healing,
    Listen,
    Lock,
    Prepare,
    RepeatSteps,
    Samples,
    StartSampling,
    StartSteps,
    StepFailed,
    StepReport,
    Trigger,
)
from tailfault.errors import CleanUpIncomplete, EnvironmentFailure
from tailfault.experiments.agents import survey
from tailfault.experiments.agents.deliveries import Deliveries
from tailfault.experiments.agents.survey import Survey
from tailfault.experiments.agents.telemetry import (
    CaptureClient,
    ports_at,
    samples_in,
    served_at,
    watched_nodes,
)
from tailfault.experiments.recover import OpenRun, RecoveryTarget
from tailfault.labs.lab import LiveLab
from tailfault.nodes.agent_client import LEASE_S, AgentClient, recover_node
from tailfault.nodes.node import AGENT, OBSERVER, HasMainProcess, Node, NodeGone
from tailfault.records import Sample
from tailfault.scenario.plan import PlannedStep
from tailfault.scenario.telemetry import Telemetry
from tailfault.series import THIS_MACHINE
from tailfault.store.model import Delivery, Window
from tailfault.wire.child import MOST_AT_ONCE
from tailfault.wire.messages import Message

_OBSERVERS_LEASE_S = 60.0


class Injector:
    def __init__(
        self,
        lab: LiveLab,
        steps: Sequence[PlannedStep],
        workers: Sequence[str | None] = (),
        telemetry: Telemetry | None = None,
    ) -> None:
        """Without `telemetry`, only the nodes that need an agent anyway are sampled."""
        self._lab = lab
        self._token = secrets.token_hex(6)
        self._agents: dict[str, AgentClient] = {}
        self._changing: list[str] = []
        """The nodes whose agents were given steps."""
        self._heard: dict[str, float] = {}
        self._healed: dict[str, list[str]] = {}
        self._open_run: OpenRun | None = None
        self._deliveries = Deliveries({})
        self._prepared: dict[int, list[PlannedStep]] = {}
        """By their window."""
        self._next_number = 0
        self._zero = 0.0
        self.outage_s = 0.0
        """How long a fault may keep our orders from a node."""
        self.survey = Survey(lab.topology, self._agents)
        self.notes: list[str] = []
        self.failed_fault: str | None = None
        """Why a fault can't be played any more, such as a command that has failed. `poll` sets it."""
        # Outside a lab of our own, only an agent can tell a node's addresses, its clock, and which
        # connections carry our control traffic.
        hosts = (lab.topology.generators, *workers, lab.topology.services)
        ends = () if lab.topology.disposable else filter(None, hosts)
        self._ends = survey.ends_to_lock(steps, lab.topology)
        self._names = list(
            dict.fromkeys(
                [*survey.nodes_involved(steps, lab.topology.nodes), *(end.node for end in self._ends), *ends]
            )
        )
        self._capture = telemetry.capture if telemetry else None
        self._capturer: CaptureClient | None = None
        node, self._capture_at = self._capture.place(lab.topology, workers) if self._capture else (None, None)
        self._capture_on = node or THIS_MACHINE
        self._capturer_sends = node in (workers or [lab.topology.generators])
        self._asked_for = [
            *(telemetry.nodes if telemetry else ()),
            *([self._capture_on] if self._capture else ()),
        ]
        watched = watched_nodes(lab.topology, workers, self._asked_for) if telemetry else []
        self._observers = [name for name in watched if name not in self._names]
        self._sampling: dict[str, StartSampling] = {}
        self._unsampled: list[str] = []

    @property
    def late_notes(self) -> list[str]:
        """What the user should know of the telemetry, found out after the run began."""
        return [*self._unsampled, *(self._capturer.notes if self._capturer else ())]

    @property
    def _lease_s(self) -> float:
        return LEASE_S + self.outage_s

    def launch(self) -> None:
        """All at once, since reaching a remote node takes several round trips."""
        modules = {**dict.fromkeys(self._names, AGENT), **dict.fromkeys(self._observers, OBSERVER)}
        with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
            starting = {name: pool.submit(AgentClient, self._node(name), modules[name]) for name in modules}
        self._agents.update({name: each.result() for name, each in starting.items() if not each.exception()})
        for name, each in starting.items():
            with self._unless_dispensable(name):
                each.result()

    def greet(self) -> None:
        for name, agent in list(self._agents.items()):
            with self._unless_dispensable(name):
                agent.greet()

    def open_capture(self) -> None:
        """Raises Unbound if the node has no such interface."""
        if self._capture:
            name = self._capture_on
            if self._capture_at:
                self._capture_at = survey.interface_named(
                    "", name, self._capture_at, self.survey.interfaces()
                )
            self._capturer = CaptureClient(
                name, self._node(name), self._capture.max_size, self._capturer_sends
            )

    def _node(self, name: str) -> Node:
        return self._lab.node(name if name in self._lab.nodes or name != THIS_MACHINE else None)

    @contextlib.contextmanager
    def _unless_dispensable(self, name: str) -> Iterator[None]:
        """A run goes on without an observer that nobody asked for."""
        try:
            yield
        except EnvironmentFailure as error:
            if name not in self._observers or name in self._asked_for:
                raise
            self.notes.append(f"{name} is not sampled: {error}")
            if agent := self._agents.pop(name, None):
                agent.hang_up()
                agent.child.close(0)

    def finish_earlier_runs(self) -> None:
        """Restores the nodes on which a crashed run left a journal."""
        for name in [name for name in self._names if name in self._lab.ways_back]:
            recovery = self._agents[name].recover()
            if recovery.leftovers:
                heading = f"an earlier run left {name} changed, and it can't be restored:"
                raise EnvironmentFailure("\n  ".join((heading, *recovery.leftovers)))
            if recovery.journals:
                self.notes.append(
                    f"An earlier run had crashed and left changes on {name}; they were undone first."
                )
                self._agents[name].greet()

    def prepare(
        self,
        steps: Sequence[PlannedStep],
        workloads: Mapping[str, Selector],
        seed: int,
        pipelines: Mapping[str, Sequence[str]] | None = None,
    ) -> dict[str, str]:
        """Has each agent snapshot, journal and install. Returns facts about how the faults are made.

        `workloads` has each stage of a pipeline in its place, and `pipelines` says whose those are.
        """
        parts = {**{name: (name,) for name in workloads}, **(pipelines or {})}
        flows = {name: [workloads[call] for call in calls] for name, calls in parts.items()}
        sinks = self._open_sinks(steps)
        steps = survey.bind(steps, self.survey.interfaces(), flows, sinks)
        self._deliveries = Deliveries(parts)
        self._deliveries.expect(steps)
        for planned in steps:
            self._prepared.setdefault(planned.window, []).append(planned)
        self._next_number = 1 + max((planned.step.number for planned in steps), default=0)
        self.outage_s = _outage_s(steps)
        self._lock_links()
        self._sampling = {name: self._sampling_order(name, workloads, sinks) for name in self._agents}
        if self._capturer:
            lease_s = self._lease_s + _OBSERVERS_LEASE_S
            self._capturer.begin(
                self._capture_at, list(workloads.values()), self.survey.control_flows(), lease_s
            )
        spared, control_addresses = self.survey.control_flows(), self.survey.control_addresses()
        nodes = list(dict.fromkeys(planned.node for planned in steps))
        lasting = {
            name: RecoveryTarget(node=self._lab.ways_back[name], journals=self._agents[name].journal_folder)
            for name in nodes
            if name in self._lab.ways_back
        }
        self._open_run = OpenRun.create(self._token, lasting) if lasting else None
        mechanisms: dict[str, set[str]] = {}
        for name in nodes:
            self._changing.append(name)
            order = Prepare(
                token=self._token,
                seed=seed,
                lease_s=self._lease_s,
                journalled=name in lasting,
                steps=[planned.step for planned in steps if planned.node == name],
                workloads=workloads,
                spared=spared,
                sinks=sinks,
                control_addresses=control_addresses,
            )
            prepared = self._agents[name].child.ask(order)
            self.notes += [f"On {name}, {note}." for note in prepared.notes]
            for fault, mechanism in prepared.mechanisms.items():
                mechanisms.setdefault(fault, set()).add(mechanism)
        facts = {f"delay in {fault}": " and ".join(sorted(used)) for fault, used in mechanisms.items()}
        kernels = ", ".join(sorted({agent.kernel for agent in self._agents.values()}))
        return {"kernel": f"Linux {kernels}", **facts, **self.survey.clock_facts()} if kernels else {}

    def start(self, zero: float, folder: Path | None = None) -> None:
        self._zero = zero
        for name in self._changing:
            agent = self._agents[name]
            agent.child.send(StartSteps(zero + agent.clock.offset_s))
            self._heard[name] = time.monotonic()
        for name, order in self._sampling.items():
            self._agents[name].child.send(order)
        if self._capturer:
            self._capturer.start(zero, folder)

    def repeat(self, windows: Iterable[tuple[Window, Window]]) -> list[PlannedStep]:
        """The second of each pair gets the steps that were prepared for the first. Returns the new steps."""
        added: list[PlannedStep] = []
        repeats: dict[str, list[Repeat]] = {}
        for original, window in windows:
            steps, shift_s = self._prepared.get(original.index, []), window.start_s - original.start_s
            offset = self._next_number - min((each.step.number for each in steps), default=0)
            for node in dict.fromkeys(each.node for each in steps):
                own = [each.step for each in steps if each.node == node]
                repeat = Repeat(tuple(step.number for step in own), offset, shift_s)
                repeats.setdefault(node, []).append(repeat)
                added += [PlannedStep(node, window.index, repeat.of(step)) for step in own]
                self._next_number = max(self._next_number, max(repeat.numbers) + offset + 1)
        self._deliveries.expect(added)
        for node, own_repeats in repeats.items():
            self._agents[node].child.send(RepeatSteps(own_repeats))
        return added

    def trigger(self, planned: PlannedStep) -> None:
        """Turns on a change that waits for it. The agent turns it off."""
        self._agents[planned.node].child.send(Trigger(planned.step.number))

    @property
    def all_delivered(self) -> bool:
        return self._deliveries.all_in

    @property
    def all_heard_s(self) -> float:
        """Every agent that plays a fault has spoken since then, on the run's clock."""
        return min(self._heard.values(), default=inf) - self._zero

    def poll(self) -> tuple[list[Delivery], list[Sample], str | None]:
        """What the agents have said, and why the run cannot go on if one of them is lost."""
        deliveries, samples, failures = [], [], []
        for name, agent in self._agents.items():
            messages = agent.child.drain(StepReport, StepFailed, Samples, Healing, Healed)
            for message in messages:
                if isinstance(message, StepReport) and (delivery := self._deliveries.add(message)):
                    deliveries.append(delivery)
                elif isinstance(message, StepFailed):
                    self.failed_fault = self.failed_fault or self._deliveries.failure(message)
                elif isinstance(message, Samples):
                    samples += samples_in(message, name, self._zero + agent.clock.offset_s)
            loss = self._loss_of(name, messages) if name in self._sampling else None
            if name in self._names:
                failures.append(loss)
            elif loss:
                del self._sampling[name]
                self._unsampled.append(f"{name} was not sampled to the end: {loss}")
        return deliveries, samples, next(filter(None, failures), None)

    def last_samples(self) -> list[Sample]:
        """What can be read only once the agents have ended."""
        return self._capturer.samples() if self._capturer else []

    def cut_short(self) -> None:
        """Ends every change now, and has it read back and reported as if its time had come."""
        for name in self._changing:
            self._agents[name].child.send(CutShort())

    def heal_or_raise(self) -> None:
        if leftovers := self.heal():
            raise CleanUpIncomplete(leftovers)

    def heal(self) -> list[str]:
        """Ends every agent, and returns what is left on the nodes. A new agent does a dead one's work."""
        agents = dict(self._agents)
        self._agents.clear()
        for agent in agents.values():
            agent.hang_up()
        # All at once, so that no node stays changed while we wait for another's frozen agent.
        with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
            leftovers = [what for left in pool.map(self._left_on, agents, agents.values()) for what in left]
        if self._open_run:
            self._open_run.close(settled=not leftovers)
            self._open_run = None
        if self._capturer:
            self._capturer.end()
        return leftovers

    def _left_on(self, name: str, agent: AgentClient) -> list[str]:
        left = self._healed.get(name, agent.await_healing(self._lease_s))
        if name not in self._changing or name not in self._lab.ways_back:
            return []
        return [f"{name}: {what}" for what in (self._recover(name, agent) if left is None else left)]

    def _sampling_order(
        self, name: str, workloads: Mapping[str, Selector], sinks: Mapping[str, Selector]
    ) -> StartSampling:
        """A lab of our own has no CPU but the machine's, which one of its agents reads for all."""
        topology, node = self._lab.topology, self._agents[name].node
        process = node.main_process() if isinstance(node, HasMainProcess) else 1
        return StartSampling(
            ports=ports_at(name, topology, self.survey.interfaces()),
            served=served_at(name, topology, workloads, self.survey.interfaces()),
            our_ports=[each.port for each in (*self.survey.control_flows(), *sinks.values()) if each.port],
            process=None if topology.disposable else process,
            machine=topology.disposable and name == next(iter(self._agents)),
            lease_s=self._lease_s + _OBSERVERS_LEASE_S,
        )

    def _lock_links(self) -> None:
        names: dict[str, set[str]] = {}
        for end, fault in self._ends.items():
            # A far end that is not there has no fault on it, from this run or from another.
            with contextlib.suppress(survey.Unbound):
                found = survey.interface_named(fault, end.node, end.interface, self.survey.interfaces())
                names.setdefault(end.node, set()).add(found)
        for node, interfaces in names.items():
            self._agents[node].child.ask(Lock(sorted(interfaces)))

    def _loss_of(self, name: str, messages: list[Message]) -> str | None:
        child, now = self._agents[name].child, time.monotonic()
        for message in messages:
            if isinstance(message, Healing):
                self._agents[name].is_healing = True
            elif isinstance(message, Healed):
                self._healed[name] = message.leftovers
                return f"{child.name} undid its changes and ended, because {message.reason}"
        if child.gone:
            return child.exit_reason()
        if messages and name in self._heard:
            self._heard[name] = now
        if now - self._heard.get(name, now) > 2 * self._lease_s and not self._agents[name].is_healing:
            child.process.kill()
            return f"{child.name} said nothing for {2 * self._lease_s:g} s"
        return None

    def _recover(self, name: str, lost: AgentClient) -> list[str]:
        try:
            return recover_node(self._lab.nodes[name], self._token, lost.journal_folder).leftovers
        except NodeGone:
            return []
        except EnvironmentFailure as error:
            return [f"its state is unknown, because {error}"]

    def _open_sinks(self, steps: Sequence[PlannedStep]) -> dict[str, Selector]:
        sources = {step.change.to: node for node, _, step in steps if isinstance(step.change, Flood)}
        sinks = {}
        for node, source in sources.items():
            address = self.survey.address_of(node, source)
            port = self._agents[node].child.ask(Listen(address, self._token)).port
            sinks[node] = Selector(address, port)
        return sinks


def _outage_s(steps: Sequence[PlannedStep]) -> float:
    """The longest time for which the control connection may be cut, and TCP's back-off after it."""
    cuts: dict[int, list[float]] = {}
    for _, window, step in steps:
        if isinstance(step.change, LinkDown) and step.change.cut_control:
            cuts.setdefault(window, []).extend((step.start_s, step.end_s))
    return 2 * max((max(edges) - min(edges) for edges in cuts.values()), default=0)
