"""Finishes what a crash left: visits nodes, and has an agent run any journal that it finds there."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tailfault.errors import EnvironmentFailure
from tailfault.experiments.ledger import WayBack, unsettled_runs
from tailfault.nodes.agent_client import recover_node
from tailfault.nodes.node import NodeGone
from tailfault.nodes.settings import NodeSettings

_UNREACHED = "could not be reached"


class Visit(NamedTuple):
    node: str
    outcome: str
    leftovers: list[str]


def recover(named: Mapping[str, NodeSettings]) -> Iterator[Visit]:
    """Visits the nodes of every run from this machine that did not see its own clean-up, and then these."""
    visited = []
    for entry in unsettled_runs():
        if isinstance(entry, str):
            yield Visit("A run", "could not be followed up", [entry])
            continue
        visits = [_visit(name, way_back, entry.token) for name, way_back in entry.nodes.items()]
        entry.close(settled=not any(visit.leftovers for visit in visits))
        visited += [way_back.node for way_back in entry.nodes.values()]
        forget = f"if this node is gone for good, delete {entry.path}"
        for visit in visits:
            yield (
                visit._replace(leftovers=[*visit.leftovers, forget]) if visit.outcome == _UNREACHED else visit
            )
    yield from (_visit(name, WayBack(node=node), None) for name, node in named.items() if node not in visited)


def _visit(name: str, way_back: WayBack, token: str | None) -> Visit:
    try:
        recovery = recover_node(way_back.node.open(name), token, way_back.journals)
    except NodeGone as error:
        if token is None:
            return Visit(name, "was not found", [str(error)])
        # A namespace that we cannot see from here may still exist. Its journal says whether that matters.
        journals = Path(way_back.journals or "").glob(f"*-{token}.json") if way_back.node.netns else []
        doubts = [f"{error}. If it was deleted, nothing is left but {path}; delete that" for path in journals]
        return Visit(name, "was not found" if doubts else "no longer exists", doubts)
    except EnvironmentFailure as error:
        return Visit(name, _UNREACHED, [str(error)])
    if recovery.leftovers:
        return Visit(name, "is not as it was", recovery.leftovers)
    return Visit(name, "was restored from its journal" if recovery.journals else "has nothing to undo", [])
