"""What has come in from the workers since the previous poll."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from tailfault.records import Sample
from tailfault.store.tables import GAPS, REQUESTS, STAGES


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


def merged(harvests: Sequence[Harvest]) -> Harvest:
    return Harvest(
        requests=pa.concat_tables([REQUESTS.empty_table(), *(each.requests for each in harvests)]),
        gaps=pa.concat_tables([GAPS.empty_table(), *(each.gaps for each in harvests)]),
        stages=pa.concat_tables([STAGES.empty_table(), *(each.stages for each in harvests)]),
        samples=[sample for each in harvests for sample in each.samples],
        settled_s=min((each.settled_s for each in harvests), default=0.0),
        finished=all(each.finished for each in harvests),
        failure=next((each.failure for each in harvests if each.failure), None),
        notices=tuple(notice for each in harvests for notice in each.notices),
    )
