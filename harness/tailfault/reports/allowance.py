"""Keeps a report's size from growing with its run, and remembers what was left out, so as to say so."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from tailfault.analysis.model.summary import Summary
from tailfault.records import CONTROL
from tailfault.reports.document import (
    Bullets,
    Section,
)

T = TypeVar("T")

MOST_MARKDOWN_BYTES = 60_000
"""A report then fits a comment on GitHub."""

_SHARES = (1, 1 / 3, 1 / 10, 0)


class Allowance:
    """How much of each list a report may show: `share` of the usual most, and all of it with None."""

    def __init__(self, share: float | None = 1) -> None:
        self._share = share
        self.left_out: defaultdict[str, list[str]] = defaultdict(list)
        """Sentences, by section."""

    def take(
        self, section: str, items: Iterable[T], most: int, plural: str, home: str = "summary.json"
    ) -> list[T]:
        """The first of `items`, and never none of them. `home` is the file that holds them all."""
        offered = list(items)
        taken = offered if self._share is None else offered[: max(1, int(most * self._share))]
        sentence = (
            f"Left out for size: {len(offered) - len(taken):,} of {len(offered):,} {plural}; see {home}."
        )
        if len(taken) < len(offered) and sentence not in self.left_out[section]:
            self.left_out[section].append(sentence)
        return taken


UNLIMITED = Allowance(None)


def fitted(write: Callable[[Allowance], str], most_bytes: int) -> str:
    """What `write` makes of the largest allowance with which it stays under `most_bytes`."""
    for share in _SHARES:
        text = write(Allowance(share))
        if len(text.encode()) < most_bytes:
            break
    return text


def bullet_section(title: str, sentences: Iterable[str], allowance: Allowance) -> Section:
    return Section(title, [Bullets(allowance.take(title, sentences, 30, "lines"))])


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
