"""A lab of nodes that exist already, named one by one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Literal, Self

from pydantic import model_validator

from tailfault.labs.lab import Lab, LiveLab, require_node
from tailfault.nodes.settings import NodeSettings
from tailfault.nodes.topology import End, Link, Topology
from tailfault.settings import BitsPerSecond, Settings


class HostEnd(Settings):
    node: str
    interface: str


class HostLink(HostEnd):
    peer: HostEnd | None = None
    rate: BitsPerSecond | None = None


class HostsLab(Lab):
    kind: Literal["hosts"] = "hosts"
    nodes: dict[str, NodeSettings]
    links: dict[str, HostLink]
    generators: str | None = None
    services: str | None = None

    @model_validator(mode="after")
    def _names_its_own_nodes(self) -> Self:
        nodes = tuple(self.nodes)
        require_node(self.generators, nodes, "generators")
        require_node(self.services, nodes, "services")
        for name, link in self.links.items():
            require_node(link.node, nodes, "links", name, "node")
            require_node(link.peer.node if link.peer else None, nodes, "links", name, "peer", "node")
        return self

    def topology(self) -> Topology:
        return Topology(
            description=f"hosts: {', '.join(self.nodes)}",
            nodes=tuple(self.nodes),
            links={name: self._link(name, link) for name, link in self.links.items()},
            addresses={name: node.address for name, node in self.nodes.items() if node.address},
            generators=self.generators,
            services=self.services,
        )

    @contextmanager
    def open(self) -> Iterator[LiveLab]:
        nodes = {name: settings.open(name) for name, settings in self.nodes.items()}
        yield LiveLab(self.topology(), nodes, self.nodes)

    def lasting_nodes(self) -> Mapping[str, NodeSettings]:
        return self.nodes

    def _link(self, name: str, link: HostLink) -> Link:
        sink = self.services or (link.peer.node if link.peer else None)
        source = self.generators or link.node
        return Link(
            name,
            End(link.node, link.interface),
            End(link.peer.node, link.peer.interface) if link.peer else None,
            link.rate,
            flood_ends=(source, sink) if sink and sink != source else None,
            senders=tuple(self.nodes),
        )
