"""Which paths a scenario has. Probes go only to the lab's own nodes and the workloads' own hosts."""

from collections.abc import Iterable
from typing import NamedTuple

from tailfault.errors import BadInput
from tailfault.scenario.scenario import Scenario
from tailfault.series import THIS_MACHINE

MOST_PATHS = 8


class Ends(NamedTuple):
    source: str | None
    """A node, or None for this machine's own network."""
    target: str
    is_node: bool
    """Otherwise the target is a workload's host."""

    @property
    def source_name(self) -> str:
        return self.source or THIS_MACHINE

    @property
    def name(self) -> str:
        return f"{self.source_name} to {self.target}"


def ends_of(scenario: Scenario, hosts: Iterable[str]) -> list[Ends]:
    """`hosts` are the workloads' own, short of loopback."""
    topology = scenario.topology
    if topology.services and topology.services != topology.generators:
        found = [Ends(topology.generators, topology.services, True)]
    else:
        links = [topology.links[fault.link] for fault in scenario.faults.values()] or topology.links.values()
        found = [
            Ends(
                link.near.node if topology.generators in (None, link.far.node) else topology.generators,
                link.far.node,
                True,
            )
            for link in links
            if link.far
        ]
    if not topology.disposable:
        found += [Ends(topology.generators, host, False) for host in hosts]
    found = list(dict.fromkeys(found))
    if not found:
        raise BadInput(
            "there is no path to check: give a workload a url that is not on loopback, or give the lab a"
            " `services` node or a link with a `peer`"
        )
    if len(found) > MOST_PATHS:
        raise BadInput(f"the scenario has {len(found)} paths, and check takes {MOST_PATHS} at most; split it")
    return found
