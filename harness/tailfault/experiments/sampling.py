"""Which nodes and ports a run samples, and what their readings are called."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from tailfault.agent.changes import Selector
from tailfault.agent.sampler import MACHINE
from tailfault.experiments import binding
from tailfault.nodes.child import Message
from tailfault.nodes.topology import Topology
from tailfault.records import LAG_SERIES, Sample
from tailfault.series import ACCEPTED, SERVING, THIS_MACHINE

_MOST_UNNAMED_INTERFACES = 4


def watched_nodes(topology: Topology, workers: Sequence[str | None], named: Sequence[str]) -> list[str]:
    """Besides those with a fault. In a lab of our own, a node with one link and no role can tell nothing."""
    ends = [end.node for link in topology.links.values() for end in (link.near, link.far) if end]
    routers = [node for node in topology.nodes if topology.disposable and ends.count(node) > 1]
    here = THIS_MACHINE if sys.platform == "linux" else None
    senders = [node or here for node in workers or [topology.generators]]
    return [node for node in dict.fromkeys([*senders, topology.services, *routers, *named]) if node]


def ports_at(
    node: str, topology: Topology, nodes: Mapping[str, binding.Interfaces]
) -> list[tuple[str, bool, float | None]]:
    """Each port's interface, whether it is the incoming one, and its rate in bytes if the lab gives one."""
    rates: dict[tuple[str, bool], float | None] = {}
    for link in topology.links.values():
        for at, port in link.ports("both"):
            with contextlib.suppress(binding.Unbound):
                if at == node:
                    interface = binding.interface_named("", node, port.interface, nodes)
                    rates[interface, port.ingress] = link.bits_per_s / 8 if link.bits_per_s else None
    if not rates:
        addressed = [name for name, held in nodes[node].items() if held][:_MOST_UNNAMED_INTERFACES]
        rates = {(name, ingress): None for name in addressed for ingress in (False, True)}
    return [(interface, ingress, rate) for (interface, ingress), rate in rates.items()]


def served_at(
    node: str, topology: Topology, workloads: Mapping[str, Selector], nodes: Mapping[str, binding.Interfaces]
) -> dict[str, Message]:
    """The workloads that connect to an address of this node, each by the place that its readings get.

    Others reach the server's node from a proxy or through NAT, so there the rest of its clients are read too.
    """
    held = {*binding.addresses(nodes[node]), "127.0.0.1", "::1"}
    served = {f"{SERVING} {name}": each for name, each in workloads.items() if each.address in held}
    if node == topology.services and len(served) < len(workloads):
        served[ACCEPTED] = Selector()
    return {place: asdict(selector) for place, selector in served.items()}


def samples_in(message: Message, node: str, zero: float) -> list[Sample]:
    """`zero` is the run's start on the node's clock."""

    def source(place: str, series: str) -> str:
        if series == LAG_SERIES:
            return "delay line"
        return THIS_MACHINE if place == MACHINE else f"{node} {place}".rstrip()

    at_s = message["at"] - zero
    return [Sample(at_s, source(place, name), name, value) for place, name, value in message["readings"]]
