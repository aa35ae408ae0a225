"""Finishes what a crash left: visits nodes, and has an agent run any journal that it finds there."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tailfault.errors import EnvironmentFailure
from tailfault.experiments.ledger import unsettled_runs
from tailfault.nodes.agent_client import recover_node
from tailfault.nodes.node import NodeGone
from tailfault.nodes.settings import NodeSettings


class Visit(NamedTuple):
    node: str
    outcome: str
    leftovers: list[str]


def recover(named: Mapping[str, NodeSettings]) -> Iterator[Visit]:
    """Visits these nodes, and those of every run from this machine that did not see its own clean-up."""
    visits: dict[tuple[str, str], Visit] = {}

    def visit_once(nodes: Mapping[str, NodeSettings], token: str | None) -> Iterator[Visit]:
        for name, settings in nodes.items():
            if (key := (name, repr(settings))) not in visits:
                visits[key] = _visit(name, settings, token)
                yield visits[key]

    for entry in unsettled_runs():
        yield from visit_once(entry.nodes, entry.token)
        entry.close(settled=not any(visits[name, repr(node)].leftovers for name, node in entry.nodes.items()))
    yield from visit_once(named, None)


def _visit(name: str, settings: NodeSettings, token: str | None) -> Visit:
    try:
        recovery = recover_node(settings.open(name), token)
    except NodeGone:
        return Visit(name, "no longer exists", [])
    except EnvironmentFailure as error:
        return Visit(name, "could not be reached", [str(error)])
    if recovery.leftovers:
        return Visit(name, "is not as it was", recovery.leftovers)
    return Visit(name, "was restored from its journal" if recovery.journals else "has nothing to undo", [])
