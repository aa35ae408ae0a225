"""The `telemetry` key: what is watched beside the requests, beyond what every agent samples anyway."""

from typing import Annotated

from pydantic import Field

from tailfault.scenario.capture import Capture
from tailfault.scenario.prometheus import Endpoint, Price
from tailfault.settings import ONE_OR_MORE, Name, Settings


class Telemetry(Settings):
    nodes: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """Nodes to sample, besides those that have a fault, a generator or a service on them."""
    capture: Capture | None = None
    prometheus: dict[Name, Endpoint] = Field({}, max_length=20)
    price: Price | None = None

    def named_nodes(self) -> list[tuple[tuple[str, ...], str]]:
        """The keys that name a node, and the node, so that a misspelt one is caught."""
        named: list[tuple[tuple[str, ...], str | None]] = [(("nodes",), node) for node in self.nodes]
        named += [(("prometheus", name, "node"), each.node) for name, each in self.prometheus.items()]
        named.append((("capture", "node"), self.capture.node if self.capture else None))
        return [(keys, node) for keys, node in named if node]
