"""The base of remedies for a small MTU, which act on the nodes at the two ends of the workloads' flows."""

from typing import Annotated

from tailfault.faults.bulk_flood import BulkFlood
from tailfault.faults.fault import Fault
from tailfault.faults.mtu_mismatch import MtuMismatch
from tailfault.mitigations.mitigation import Mitigation, Situation
from tailfault.settings import ONE_OR_MORE, SettingError


class AtSenders(Mitigation):
    nodes: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """The nodes that send the workloads' packets. By default, the lab's `generators` and `services`, and a
    flood's ends."""

    def suits(self, fault: Fault) -> bool:
        return isinstance(fault, MtuMismatch)

    def named_nodes(self) -> list[tuple[str, str]]:
        return [("nodes", node) for node in self.nodes]

    def senders(self, situation: Situation) -> list[str]:
        """A remedy on one end alone would pass for a weak one, so the other is never left out unasked."""
        topology = situation.topology
        if self.nodes:
            return list(dict.fromkeys(self.nodes))
        if topology.generators is None or topology.services is None:
            raise SettingError(
                "acts on the nodes that send the requests and the responses, and the lab does not name both;"
                " list them, as nodes: [client, server]"
            )
        floods = [
            node
            for fault in situation.faults.values()
            if isinstance(fault, BulkFlood)
            for stream in fault.streams(topology.links[fault.link])
            for node in (stream.source, stream.sink)
        ]
        return list(dict.fromkeys([topology.generators, topology.services, *floods]))
