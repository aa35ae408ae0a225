"""What the gate remembers of a run: a few figures from its summary, and what was ruled on it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from tailfault.analysis.model.measurements import ResultModel
from tailfault.analysis.model.summary import Summary
from tailfault.features.gate.metrics import Metric, Reading, readings_of
from tailfault.records import CONTROL
from tailfault.store.model import Manifest

FORMAT = 2

Outcome = Literal[
    "pass", "advisory", "accepted", "unconfirmed", "regressed", "slo_failed", "inconclusive", "invalid"
]
ACCEPTED: tuple[Outcome, ...] = ("pass", "advisory", "accepted")
"""Only such runs set limits."""


class Likeness(ResultModel):
    version: str
    outline: dict[str, str]
    """What every manifest says. It is all there is of an imported run, or one from before `settings`."""
    settings: dict[str, str]
    """With the digest of each input."""

    @classmethod
    def of(cls, run: Manifest) -> "Likeness":
        # A lab's own file names the images under test, which are what changes from night to night.
        inputs = {
            key: f"content {digest[:12]}" for key, digest in run.inputs.items() if not key.startswith("lab.")
        }
        return cls(version=run.version, outline=dict(_outline(run)), settings=run.settings | inputs)

    def differences(self, earlier: "Likeness") -> list[str]:
        if not (self.settings and earlier.settings):
            return _differences(self.outline, earlier.outline)
        if self.version == earlier.version:
            return _differences(self.settings, earlier.settings)
        # Another release may have more settings, and their defaults change nothing.
        ours, theirs = (
            {key: each.settings[key] for key in self.settings if key in earlier.settings}
            | {key: value for key, value in each.outline.items() if key.endswith(".kind")}
            for each in (self, earlier)
        )
        return _differences(ours, theirs)


def _differences(now: dict[str, str], before: dict[str, str]) -> list[str]:
    """A workload, fault or mitigation that only one side has is named once, by its kind."""
    lone = [key.removesuffix(".kind") for key in now.keys() ^ before.keys() if key.endswith(".kind")]
    implied = {
        key
        for key in now.keys() ^ before.keys()
        for part in lone
        if f"{key}.".startswith(f"{part}.") and not key.endswith(".kind")
    }
    return [
        f"{key}: {now.get(key, 'not set')} in this run, {before.get(key, 'not set')} in the history"
        for key in now | before
        if now.get(key) != before.get(key) and key not in implied
    ]


def _outline(run: Manifest) -> Iterator[tuple[str, str]]:
    yield from {"schedule": run.mode, "load": f"{run.load:g}x", "lab": run.lab}.items()
    if run.mode != "switchback" and not run.origin and not run.until_decided:
        yield "schedule.duration", f"{run.duration_s:g}s"
    for name, workload in run.workloads.items():
        yield f"workloads.{name}.kind", workload.kind
        if not run.origin:  # an imported run's rates are measured, and not set
            yield f"workloads.{name}.rate", f"{workload.peak_rps:.4g}/s"
            yield f"workloads.{name}.timeout", f"{workload.timeout_s:g}s"
            yield f"workloads.{name}.server", "simulated" if workload.simulated else "real"
            if workload.stages:
                yield f"workloads.{name}.stages", ", ".join(workload.stages)
    for name, fault in run.faults.items():
        yield f"faults.{name}.kind", fault.kind
        yield f"faults.{name}", fault.description
        yield f"faults.{name}.link", fault.link
    for name, mitigation in run.mitigations.items():
        yield f"mitigations.{name}.kind", mitigation.kind
        yield f"mitigations.{name}", mitigation.description
    if run.builds:
        yield "builds", ", ".join(run.builds)


class Ruling(ResultModel):
    outcome: Outcome
    runner: str | None = None
    """None for a run that was copied in and does not say; it then counts for every class."""
    turn: int = 0
    """One more than any that the history held when the run was gated; 0 if it never was."""
    over: tuple[Metric, ...] = ()
    restarts: tuple[Metric, ...] = ()
    """Those whose change was accepted, so that earlier runs no longer speak for them."""
    pinned_in_turn: int = 0


class Entry(ResultModel):
    format: int = FORMAT
    id: str
    name: str
    started_at: str
    likeness: Likeness
    readings: tuple[Reading, ...]
    ruling: Ruling
    ledger: bool = False
    """Its figures come from the ledger. `comparable` says what can be compared of one whose figures don't."""
    until_decided: bool = False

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
            until_decided=summary.run.until_decided,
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


def comparable(entries: Sequence[Entry]) -> list[Entry]:
    """With what cannot be compared left out of the entries that a release before the ledger wrote.

    Their window scores were charged as the ledger charges them. Their pooled figures went to the condition
    under which a request was due, their TPOT counted tokens that were never streamed, and a stream's failed
    share was of all the streams that crossed a window. Those metrics then have no history, and only advise.
    """
    outdated = set(_with_failures([entry for entry in entries if entry.accepted and not entry.ledger]))
    return [entry if entry.ledger else _without(outdated, entry) for entry in entries]


def with_like_windows(entry: Entry, run: Entry) -> Entry:
    """Without its windows' percentiles, if only one of the two runs went on until it was decided.

    Such a run has shorter windows, and the p99 of a few requests is lower than that of many.
    """
    if entry.until_decided == run.until_decided:
        return entry
    readings = tuple(
        each for each in entry.readings if each.metric.pooled or each.metric.endpoint == "failed"
    )
    return Entry(**dict(entry) | {"readings": readings})


def _with_failures(entries: Sequence[Entry]) -> Iterator[Metric]:
    """The streams' metrics that depend on a failed share. One that was always zero is so by either method."""
    readings = [reading for entry in entries for reading in entry.readings]
    streams = {each.metric.workload for each in readings if each.metric.endpoint == "ttft"}
    failing = {each.metric.workload for each in readings if each.metric.endpoint == "failed" and each.value}
    for each in readings:
        if each.metric.workload in streams & failing and (each.censored or each.metric.endpoint == "failed"):
            yield each.metric


def _without(outdated: set[Metric], entry: Entry) -> Entry:
    one_condition = all(metric.condition == CONTROL for metric in entry.by_metric)
    readings = tuple(
        reading
        for metric, reading in entry.by_metric.items()
        if metric.endpoint != "tpot" and (one_condition or not (metric.pooled or metric in outdated))
    )
    return Entry(**dict(entry) | {"readings": readings})
