"""The base of faults that act on a node. Their link is where the workloads' packets are counted."""

from tailfault.agent.changes import Change, Watch
from tailfault.faults.fault import Fault, Timed
from tailfault.faults.scope import NoScope
from tailfault.nodes.topology import Link


class NodeFault(Fault):
    scope: NoScope = ()
    node: str | None = None

    def change(self) -> Change:
        raise NotImplementedError

    def named_nodes(self) -> list[tuple[str, str]]:
        return [("node", self.node)] if self.node else []

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        return [Timed(self.where(link), self.change(), 0, window_s), *self.at_ports(link, Watch, 0, window_s)]

    def where(self, link: Link) -> str:
        return self.node or (link.far or link.near).node
