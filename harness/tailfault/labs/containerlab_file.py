"""What a containerlab topology file says: its nodes, their kinds, and the cables between them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tailfault.errors import BadInput, suggest
from tailfault.labs.containerlab_ports import linux_name
from tailfault.labs.foreign_file import Entry, parse, read_text
from tailfault.labs.variables import expand

_NOT_CONTAINERS = {
    "bridge": "a bridge",
    "ovs-bridge": "a bridge",
    "host": "the host itself",
    "k8s-kind": "a cluster",
}
_OUTSIDE = ("host", "mgmt-net", "macvlan")
_ADDING_AN_ADDRESS = re.compile(r"\bip (?:-[46] )?a\w* (?:add|replace) ([\da-fA-F.:]+)\S* .*?dev (\S+)")


@dataclass(frozen=True)
class Device:
    kind: str
    addresses: Mapping[str, str]
    """The first that its `exec` commands give to each interface."""

    @property
    def instead_of_a_container(self) -> str | None:
        return _NOT_CONTAINERS.get(self.kind)


@dataclass(frozen=True)
class Endpoint:
    node: str
    written: str
    interface: str | None
    """Its name in Linux, if that is known."""
    address: str | None


@dataclass(frozen=True)
class TopologyFile:
    name: str
    devices: Mapping[str, Device]
    cables: tuple[tuple[Endpoint, ...], ...]
    """Each link's endpoints on nodes of the file: two, or one where it leaves the lab."""


def read_topology(path: Path, name: str | None) -> TopologyFile:
    root = parse(path, _expanded(path))
    topology = root["topology"]
    nodes = topology["nodes"].mapping()
    if not nodes:
        raise topology.error("has no `nodes`; is it a containerlab topology?")
    name = name or root["name"].text()
    if not name or "__git" in name:
        raise root["name"].error(
            "the lab's name cannot be read here; give it in the scenario, as the lab's name"
        )
    devices = {node: _device(entry, topology) for node, entry in nodes.items()}
    return TopologyFile(name, devices, tuple(_cable(link, devices) for link in topology["links"].sequence()))


def _expanded(path: Path) -> str:
    """containerlab expands variables before it parses, so they can stand anywhere."""
    lines = read_text(path).split("\n")
    for position, line in enumerate(lines):
        if line.lstrip().startswith("#"):
            continue
        if "{{" in line:
            raise BadInput(
                f"{path}:{position + 1}: this is a template; render it, and name the result as file"
            )
        try:
            lines[position] = expand(line, os.environ)
        except ValueError as error:
            raise BadInput(f"{path}:{position + 1}: {error}") from None
    return "\n".join(lines)


def _device(node: Entry, topology: Entry) -> Device:
    defaults = topology["defaults"]
    group, usual_group = (topology["groups"][each["group"].text()] for each in (node, defaults))
    kinds = [kind for layer in (node, group, usual_group, defaults) if (kind := layer["kind"].text())]
    if not kinds:
        raise node.error("has no kind, of its own or from its group or the defaults")
    addresses: dict[str, str] = {}
    for command in node["exec"].sequence():
        for address, interface in _ADDING_AN_ADDRESS.findall(command.text()):
            addresses.setdefault(interface, address)
    return Device(kinds[0], addresses)


def _cable(link: Entry, devices: Mapping[str, Device]) -> tuple[Endpoint, ...]:
    ends = [link["endpoint"]] if link["endpoint"].is_given else link["endpoints"].sequence()
    if not link["endpoint"].is_given and len(ends) != 2:
        raise link.error("needs two `endpoints`, or one `endpoint`")
    listed = [[address.text() for address in link[family].sequence()] for family in ("ipv4", "ipv6")]
    endpoints = []
    for position, end in enumerate(ends):
        if end.is_mapping:
            node, written = end["node"].text(), end["interface"].text()
            addresses = [end["ipv4"].text(), end["ipv6"].text()]
        else:
            node, _, written = end.text().partition(":")
            addresses = [each[position] for each in listed if position < len(each)]
        if not node or not written:
            raise end.error("must name a node and its interface, such as r1:eth1")
        if node in devices:
            endpoints.append(_endpoint(node, devices[node], written, addresses))
        elif node not in _OUTSIDE:
            raise end.error(f'there is no node "{node}"; {suggest(node, devices)}')
    return tuple(endpoints)


def _endpoint(node: str, device: Device, written: str, addresses: list[str]) -> Endpoint:
    interface = linux_name(device.kind, written)
    given = [address.partition("/")[0] for address in addresses if address]
    return Endpoint(node, written, interface, given[0] if given else device.addresses.get(interface or ""))
