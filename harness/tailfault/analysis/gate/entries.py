"""What the gate remembers of a run: a few figures from its summary, and what was ruled on it."""

import hashlib
import json
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from tailfault.analysis.gate.likeness import Likeness
from tailfault.analysis.gate.metrics import Metric, Reading, readings_of
from tailfault.analysis.result import Result
from tailfault.analysis.results import Summary

FORMAT = 2

Outcome = Literal[
    "pass", "advisory", "accepted", "unconfirmed", "regressed", "slo_failed", "inconclusive", "invalid"
]
ACCEPTED: tuple[Outcome, ...] = ("pass", "advisory", "accepted")
"""Only such runs set limits."""


class Ruling(Result):
    outcome: Outcome
    runner: str | None = None
    """None for a run that was copied in and does not say; it then counts for every class."""
    turn: int = 0
    """One more than any that the history held when the run was gated; 0 if it never was."""
    over: tuple[Metric, ...] = ()
    restarts: tuple[Metric, ...] = ()
    """Those whose change was accepted, so that earlier runs no longer speak for them."""
    pinned_in_turn: int = 0


class Entry(Result):
    format: int = FORMAT
    id: str
    name: str
    started_at: str
    likeness: Likeness
    readings: tuple[Reading, ...]
    ruling: Ruling
    ledger: bool = False
    """Its figures come from the ledger. `older_runs` says what can be compared of one whose figures don't."""

    @classmethod
    def of(cls, summary: Summary, runner: str | None = None) -> "Entry":
        """As it stands by itself, before it is compared with any other."""
        return cls(
            id=_identify(summary),
            name=summary.run.name,
            started_at=summary.run.started_at,
            likeness=Likeness.of(summary.run),
            readings=tuple(readings_of(summary)),
            ruling=Ruling(outcome=_own_outcome(summary), runner=runner or summary.run.facts.get("machine")),
            ledger=has_ledger(summary),
        )

    def ruled(self, ruling: Ruling) -> "Entry":
        return self.model_copy(update={"ruling": ruling})

    def is_same_run(self, other: "Entry") -> bool:
        """A failed stream's times count in the ledger and did not before, so judging anew can change `id`."""
        if self.ledger == other.ledger or self.started is None:
            return self.id == other.id
        return (self.name, self.started) == (other.name, other.started)

    def joined(self, other: "Entry") -> "Entry":
        """Two records of one run: the ledger's figures, and the latest ruling.

        A run that an older release let in is out again if, judged anew, it failed.
        """
        figures = max(self, other, key=lambda each: each.ledger)
        ruling = max(self, other, key=lambda each: (each.ruling.turn, each.ledger)).ruling
        if figures.ruling.outcome == "slo_failed":
            ruling = ruling.model_copy(update={"outcome": "slo_failed"})
        return figures.ruled(ruling)

    @property
    def accepted(self) -> bool:
        return self.ruling.outcome in ACCEPTED

    @cached_property
    def by_metric(self) -> dict[Metric, Reading]:
        return {reading.metric: reading for reading in self.readings}

    @cached_property
    def started(self) -> datetime | None:
        try:
            started = datetime.fromisoformat(self.started_at)
        except ValueError:
            return None
        return started if started.tzinfo else started.replace(tzinfo=UTC)

    @property
    def place(self) -> tuple[float, int, str]:
        """Its order in time. A CI cache keeps no file's date."""
        return self.started.timestamp() if self.started else 0, self.ruling.turn, self.id


def has_ledger(summary: Summary) -> bool:
    """A summary does not name the release that judged it, but `unsent` came with the ledger."""
    return all("unsent" in result.model_fields_set for result in summary.workloads.values())


def _own_outcome(summary: Summary) -> Outcome:
    if summary.verdict == "fail":
        return "slo_failed"
    if not summary.valid or summary.ending.leftovers:
        return "invalid"
    return "pass" if summary.verdict == "pass" else "inconclusive"


def _identify(summary: Summary) -> str:
    """From what was recorded, so that a run is the same run when it is copied, renamed or analysed again."""
    recorded = {
        name: (
            result.scheduled,
            result.scheduled - result.ok,
            [each.max_ms for _, each in sorted(result.metrics.items())],
        )
        for name, result in summary.workloads.items()
    }
    facts = json.dumps([summary.run.started_at, summary.run.seed, recorded], sort_keys=True)
    return hashlib.sha256(facts.encode()).hexdigest()[:16]
