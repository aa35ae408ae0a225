"""The `telemetry` key: what is watched beside the requests, beyond what every agent samples anyway."""

from typing import Annotated

from pydantic import Field, field_validator

from tailfault.scenario.capture import Capture
from tailfault.scenario.prometheus import Endpoint, Price
from tailfault.series import CAPTURE
from tailfault.settings import ONE_OR_MORE, Name, SettingError, Settings

MAX_ENDPOINTS = 20


class Telemetry(Settings):
    nodes: Annotated[tuple[str, ...], ONE_OR_MORE] = ()
    """Nodes to sample, besides those that have a fault, a generator or a service on them."""
    capture: Capture | None = None
    prometheus: dict[Name, Endpoint] = Field({}, max_length=MAX_ENDPOINTS)
    price: Price | None = None

    @field_validator("prometheus", mode="before")
    @classmethod
    def _may_be_empty(cls, given: object) -> object:
        """Entries that are all commented out read as null."""
        return {} if given is None else given

    @field_validator("prometheus")
    @classmethod
    def _names_are_free(cls, endpoints: dict[str, Endpoint]) -> dict[str, Endpoint]:
        for name in endpoints:
            if name == "simulator" or name.split()[0] == CAPTURE:
                raise SettingError("is the name of a source of tailfault's own; rename it", name)
        return endpoints

    def named_nodes(self) -> list[tuple[tuple[str, ...], str]]:
        """The keys that name a node, and the node, so that a misspelt one is caught."""
        named: list[tuple[tuple[str, ...], str | None]] = [(("nodes",), node) for node in self.nodes]
        named += [(("prometheus", name, "node"), each.node) for name, each in self.prometheus.items()]
        named.append((("capture", "node"), self.capture.node if self.capture else None))
        return [(keys, node) for keys, node in named if node]
