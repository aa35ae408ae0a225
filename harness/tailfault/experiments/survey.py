"""What the agents found on their nodes, and what follows from it: addresses, clocks, and what to spare."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass

from tailfault.agent.changes import Selector
from tailfault.errors import EnvironmentFailure
from tailfault.experiments import binding
from tailfault.nodes.agent_client import AgentClient
from tailfault.nodes.topology import Topology


@dataclass(frozen=True)
class Survey:
    topology: Topology
    agents: Mapping[str, AgentClient]

    def interfaces(self) -> dict[str, binding.Interfaces]:
        return {name: agent.interfaces for name, agent in self.agents.items()}

    def addresses(self) -> set[str]:
        return {address for node in self.interfaces().values() for address in binding.addresses(node)}

    def address_of(self, node: str, seen_from: str | None) -> str:
        """The one that the lab gives; else its only one, the one on the caller's subnet, or its link's."""
        if node in self.topology.addresses:
            return self.topology.addresses[node]
        interfaces = self.agents[node].interfaces
        near = binding.facing(interfaces, self.interfaces().get(seen_from or "", {}))
        far_ends = [link.far for link in self.topology.links.values() if link.far and link.far.node == node]
        for names in (list(interfaces), near, [end.interface for end in far_ends]):
            holders = {name: interfaces[name] for name in names if interfaces.get(name)}
            if len(holders) == 1:
                return binding.addresses(holders)[0]
        raise EnvironmentFailure(
            f"cannot tell at which of its addresses others reach {node}; give it an `address` in the lab"
        )

    def clock_offset_s(self, node: str | None) -> float:
        return self.agents[node].clock_offset_s if node and node in self.agents else 0.0

    def clock_facts(self) -> dict[str, str]:
        return {
            f"clock of {name}": f"{agent.clock_offset_s:+.4f} s, to within {agent.clock_error_s * 1e3:.2f} ms"
            for name, agent in self.agents.items()
            if agent.clock_offset_s
        }

    def control_flows(self) -> list[Selector]:
        """Every SSH connection to these servers, not only ours, so that a rescuer can get in as well."""
        servers = [endpoint for agent in self.agents.values() for endpoint in agent.node.control_endpoints()]
        servers += [(agent.ssh["server"], agent.ssh["port"]) for agent in self.agents.values() if agent.ssh]
        return [Selector(address, port, "tcp") for address, port in dict.fromkeys(servers)]

    def control_addresses(self) -> list[str]:
        clients = [agent.ssh["client"] for agent in self.agents.values() if agent.ssh]
        ends = dict.fromkeys([*clients, *(flow.address for flow in self.control_flows())])
        return [address for address in ends if address and not ipaddress.ip_address(address).is_loopback]
