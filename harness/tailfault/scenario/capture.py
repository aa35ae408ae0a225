"""The `telemetry.capture` key: where the workloads' headers are captured, and how much of them."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import field_validator, model_validator

from tailfault.nodes.topology import Topology
from tailfault.settings import Bytes, SettingError, Settings

MAX_BYTES = 500e6

_LEAST_BYTES = 10e3


class Capture(Settings):
    node: str | None = None
    link: str | None = None
    interface: str | None = None
    max_size: Bytes = 20e6

    @model_validator(mode="wrap")
    @classmethod
    def _may_be_a_switch(cls, given: Any, read: Callable[[Any], "Capture"]) -> Any:
        if given is False:
            return None
        if not isinstance(given, bool | dict | cls):
            raise ValueError("must be true, false, or settings such as {link: wan, max_size: 20MB}")
        capture = read({} if given is True else given)
        if capture.link and capture.interface:
            raise SettingError("give a link or an interface, not both", "interface")
        return capture

    @field_validator("max_size")
    @classmethod
    def _fits_in_memory(cls, size: float) -> float:
        if not _LEAST_BYTES <= size <= MAX_BYTES:
            raise ValueError("must be from 10kB to 500MB; the node holds it in memory until the run ends")
        return size

    def place(self, topology: Topology, workers: Sequence[str | None] = ()) -> tuple[str | None, str | None]:
        """The node, None for this machine; and the interface, None if the node is to find it."""
        if self.link is None:
            return self.node or next(iter(workers), topology.generators), self.interface
        if self.link not in topology.links:
            raise SettingError(topology.no_link(self.link), "link")
        link = topology.links[self.link]
        ends = {end.node: end.interface for end in (link.near, link.far) if end}
        node = self.node or link.near.node
        if node not in ends:
            raise SettingError(f"{self.link} has no end on {node}; choose from {', '.join(ends)}", "node")
        return node, ends[node]
