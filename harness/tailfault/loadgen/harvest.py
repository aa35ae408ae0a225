"""What has come in from the workers since the previous poll."""

import errno
import functools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from tailfault.records import Outcome, Sample
from tailfault.store.tables import SCHEMAS


@dataclass(frozen=True)
class Harvest:
    requests: pa.Table
    gaps: pa.Table
    stages: pa.Table
    samples: list[Sample]
    settled_s: float
    """Every request due before this has been handed over with its true outcome."""
    finished: bool
    """Nothing more will come, whether the run is complete, was stopped or has failed."""
    failure: str | None
    notices: tuple[str, ...] = ()
    """What the user should hear at once."""

    @property
    def lacked_descriptors(self) -> bool:
        errors = self.requests["error"]
        if errors.null_count == len(errors):
            return False
        ours = errors.filter(pc.equal(self.requests["outcome"], Outcome.NOT_SENT.value))
        return bool(pc.any(pc.match_substring(ours, os.strerror(errno.EMFILE))).as_py())


def warm_up() -> None:
    """Arrow imports pandas as it makes its first array, which is best done while other processes start."""
    _empty("requests")


@functools.cache
def _empty(name: str) -> pa.Table:
    """It costs as much to make as a hundred requests cost to take in."""
    return SCHEMAS[name].empty_table()


def joined(tables: Iterable[pa.Table], name: str) -> pa.Table:
    filled = [table for table in tables if table.num_rows]
    return pa.concat_tables(filled) if filled else _empty(name)


def merged(harvests: Sequence[Harvest]) -> Harvest:
    return Harvest(
        requests=joined((each.requests for each in harvests), "requests"),
        gaps=joined((each.gaps for each in harvests), "gaps"),
        stages=joined((each.stages for each in harvests), "stages"),
        samples=[sample for each in harvests for sample in each.samples],
        settled_s=min((each.settled_s for each in harvests), default=0.0),
        finished=all(each.finished for each in harvests),
        failure=next((each.failure for each in harvests if each.failure), None),
        notices=tuple(notice for each in harvests for notice in each.notices),
    )
