"""A few of a workload's requests with their evidence, so that no whole column of a long run is ever held."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from tailfault.analysis.measure.requests import Requests
from tailfault.analysis.stats.arrays import Floats, Indices


@dataclass(frozen=True)
class Picked:
    """Each field is the request column of its name. NaN is "not recorded"."""

    latency_ms: Floats
    lag_ms: Floats
    connect_ms: Floats
    upload_ms: Floats
    wait_ms: Floats
    receive_ms: Floats
    server_ms: Floats
    retransmits: Floats
    retransmit_timeouts: Floats
    rtt_ms: Floats
    bytes_sent: Floats
    status: Floats


def pick(traffic: Requests, groups: Sequence[Indices]) -> list[Picked]:
    """One for each group of places in `traffic`. Each column is read once for them all."""
    if not groups:
        return []
    places, back = np.unique(np.concatenate(groups), return_inverse=True)
    few = replace(traffic, rows=traffic.rows[places])
    edges = np.cumsum([len(group) for group in groups])[:-1]
    columns = [np.split(few.column(field.name)[back], edges) for field in fields(Picked)]
    return [Picked(*parts) for parts in zip(*columns, strict=True)]


def places_in(cuts: Sequence[slice], at_most: int | None = None) -> Indices:
    """Every place in the cuts, or `at_most` about so many of them, evenly spread."""
    step = 1 + sum(cut.stop - cut.start for cut in cuts) // at_most if at_most else 1
    return np.concatenate([np.empty(0, np.intp), *(np.arange(cut.start, cut.stop, step) for cut in cuts)])


def largest(values: Floats, count: int) -> Indices:
    """The places of the `count` largest, the smallest of them first."""
    count = min(count, len(values))
    if not count:
        return np.empty(0, np.intp)
    places = np.argpartition(values, -count)[-count:]
    return places[np.argsort(values[places], kind="stable")]
