"""How a scenario names a node that already exists."""

import ipaddress
from pathlib import Path
from typing import Literal, Self

from pydantic import field_validator, model_validator

from tailfault.errors import suggest
from tailfault.nodes.namespaces import enter_prefix
from tailfault.nodes.node import LocalNode, Node, NodeGone
from tailfault.settings import Settings

_NAMED_NAMESPACES = Path("/run/netns")
_WAYS_IN = ("netns", "local")


class NodeSettings(Settings):
    netns: str | None = None
    local: Literal[True] | None = None
    address: str | None = None

    @field_validator("address")
    @classmethod
    def _is_an_address(cls, address: str | None) -> str | None:
        return address and str(ipaddress.ip_address(address))

    @model_validator(mode="after")
    def _has_one_way_in(self) -> Self:
        if sum(getattr(self, way) is not None for way in _WAYS_IN) != 1:
            raise ValueError(f"needs exactly one of {', '.join(_WAYS_IN)}, such as {{netns: router}}")
        return self

    def open(self, name: str) -> Node:
        if self.netns is None:
            return LocalNode(name)
        file = _NAMED_NAMESPACES / self.netns
        if not file.exists():
            hint = suggest(self.netns, sorted(path.name for path in _NAMED_NAMESPACES.glob("*")))
            raise NodeGone(f'node {name}: there is no network namespace "{self.netns}"; {hint}')
        return LocalNode(name, enter_prefix(str(file)))
