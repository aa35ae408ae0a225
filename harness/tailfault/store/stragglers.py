"""Keeps one hung request from holding back the verdict on all that followed it, in a run that ended early.

Only what was due before the first request of unknown fate is judged. Under a long timeout that could leave
out minutes, so a request that had by then waited far longer than any that succeeded counts as timed out.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailfault.records import Outcome
from tailfault.store.model import Manifest
from tailfault.store.spool import (
    LONG_WAIT_S,
    Event,
    Progress,
    Waiting,
    conform,
    progress_of,
    saved_events,
    saved_tables,
)
from tailfault.store.tables import REQUESTS

_TIMES_THE_SLOWEST = 2
_DECIDED_BY_WAITING = ("latency", "deadline_misses")
_UNANSWERED = "it was still unanswered when the run ended"


class Stragglers:
    """Reads a spool, and gives a record to each request that had waited long when it was last written."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self._unrecorded: Counter[Waiting] = Counter()
        self._slowest_ms: dict[str, float] = {}
        self._heard_s = 0.0
        """What has no outcome is known to have waited until then."""
        self._last_listed_s = -np.inf
        self._timed_out: Counter[str] = Counter()
        self._most_rows: int | None = None
        if _may_have_any(saved_events(folder)):
            self._survey()

    def batches(self, table: str) -> Iterator[pa.Table]:
        if table != "requests" or self._most_rows is None:
            yield from saved_tables(self._folder, table)
            return
        rows = 0
        for batch in saved_tables(self._folder, "requests"):
            rows += batch.num_rows
            if rows <= self._most_rows:  # a live run has saved more since the survey
                yield self._with_timeouts(batch)
        if self._unrecorded:
            yield self._with_timeouts(self._stand_ins())

    def progress(self, events: Iterable[Event], rows: Mapping[str, int]) -> Progress:
        """Call it once the requests have been read. `rows` has each table's length, as it was read."""
        progress = progress_of(events, {**rows, "requests": rows["requests"] - self._unrecorded.total()})
        notes = [
            f"{name}: {count:,} of its requests had waited over {self._patience_s(name):,.0f} s when the run"
            f" ended, and {'counts' if count == 1 else 'count'} as timed out."
            for name, count in self._timed_out.items()
        ]
        ending = progress.ending.model_copy(update={"notes": (*progress.ending.notes, *notes)})
        return replace(progress, ending=ending)

    def _survey(self) -> None:
        """Only a record that was saved after a request was listed as waiting can be that request's."""
        events = (event for event in saved_events(self._folder) if event.listed_s is not None)
        event, rows = next(events, None), 0
        for batch in chain(saved_tables(self._folder, "requests"), [REQUESTS.empty_table()]):
            while event and event.rows.get("requests", 0) <= rows:
                self._unrecorded.update(event.waiting)
                self._heard_s = (event.listed_s or 0.0) + LONG_WAIT_S
                self._last_listed_s = max([self._last_listed_s, *(each.due_s for each in event.waiting)])
                event = next(events, None)
            self._take_in(batch)
            rows += batch.num_rows
        self._most_rows = rows

    def _take_in(self, batch: pa.Table) -> None:
        # A request is listed only long after it was due, so this spares all but a few the look-up.
        old = batch.filter(batch["due_s"].to_numpy() <= self._last_listed_s)
        for row in old.select(list(Waiting._fields)).to_pylist():
            key = Waiting(**row)
            if self._unrecorded[key] > 1:
                self._unrecorded[key] -= 1
            else:
                del self._unrecorded[key]
        succeeded = batch.filter(pc.equal(batch["outcome"], Outcome.OK.value))
        for name in pc.unique(succeeded["workload"]).to_pylist():
            own_ms = succeeded["latency_ms"].filter(pc.equal(succeeded["workload"], name))
            self._slowest_ms[name] = max(self._slowest_ms.get(name, 0.0), pc.max(own_ms).as_py())

    def _patience_s(self, name: str) -> float:
        """A timeout must break no limit that a late answer could still have kept."""
        own = [objective for objective in self._manifest.objectives if objective.workload == name]
        if any(objective.metric not in _DECIDED_BY_WAITING for objective in own):
            return np.inf
        limits_ms = [objective.limit for objective in own if objective.percentile is not None]
        longest_ms = max([_TIMES_THE_SLOWEST * self._slowest_ms.get(name, 0.0), *limits_ms])
        return max(LONG_WAIT_S, longest_ms / 1e3, self._manifest.workloads[name].deadline_s or 0.0)

    def _stand_ins(self) -> pa.Table:
        unknown = {"outcome": Outcome.INTERRUPTED.value, "error": _UNANSWERED}
        rows = [each._asdict() | unknown for each in self._unrecorded.elements()]
        return conform(pa.Table.from_pylist(rows), REQUESTS)

    def _with_timeouts(self, batch: pa.Table) -> pa.Table:
        if not pc.any(pc.equal(batch["outcome"], Outcome.INTERRUPTED.value)).as_py():
            return batch
        rows = batch.to_pylist()
        for row in rows:
            waited_s = self._heard_s - row["due_s"]
            if row["outcome"] == Outcome.INTERRUPTED and waited_s > self._patience_s(row["workload"]):
                latency_ms = row["latency_ms"] or waited_s * 1e3
                row.update(outcome=Outcome.TIMEOUT.value, error=_UNANSWERED, latency_ms=latency_ms)
                self._timed_out[row["workload"]] += 1
        return pa.Table.from_pylist(rows, REQUESTS)


def _may_have_any(events: Iterable[Event]) -> bool:
    any_listed = False
    for event in events:
        if event.ending and event.ending.how == "completed":
            return False
        any_listed = any_listed or bool(event.waiting)
    return any_listed
