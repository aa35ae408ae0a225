"""Keeps a report's size from growing with its run, and remembers what that cost, so that it can be said."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from tailfault.analysis.model.summary import Summary
from tailfault.records import CONTROL

T = TypeVar("T")

_SHARES = (1, 1 / 3, 1 / 10, 0)


class Room:
    """`share` shrinks every allowance, though never below one item."""

    def __init__(self, share: float = 1) -> None:
        self._share = share
        self.left_out: defaultdict[str, list[str]] = defaultdict(list)
        """Sentences, by section."""

    def allowance(self, most: int) -> int:
        return max(1, int(most * self._share))

    def take(
        self, section: str, items: Iterable[T], most: int, plural: str, home: str = "summary.json"
    ) -> list[T]:
        """The first of `items`. `home` is the file that holds them all."""
        offered = list(items)
        taken = offered[: self.allowance(most)]
        sentence = (
            f"Left out for size: {len(offered) - len(taken):,} of {len(offered):,} {plural}; see {home}."
        )
        if len(taken) < len(offered) and sentence not in self.left_out[section]:
            self.left_out[section].append(sentence)
        return taken


def fitted(write: Callable[[Room], str], most_bytes: int) -> str:
    """What `write` makes of the most room in which it stays under `most_bytes`."""
    for share in _SHARES:
        text = write(Room(share))
        if len(text.encode()) < most_bytes:
            break
    return text


def workloads_by_need(summary: Summary) -> list[str]:
    """Those that broke an SLO come first, and then those that a fault hurt most."""
    failing = (slo.objective.workload for slo in summary.slos if slo.verdict == "fail")
    return list(dict.fromkeys([*failing, *(row.workload for row in summary.attribution), *summary.workloads]))


def conditions_by_need(summary: Summary) -> list[str]:
    """The control, and then the faults in rank."""
    ranked = (row.fault for row in summary.attribution)
    measured = (name for workload in summary.workloads.values() for name in workload.conditions)
    planned = (window.condition for window in summary.run.windows)
    return list(dict.fromkeys([CONTROL, *ranked, *measured, *planned]))
