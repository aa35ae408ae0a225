"""What can be compared of a run that tailfault 0.1 judged, before there was a ledger.

Its window scores were charged as they are today. Its pooled figures went to the condition under which a
request was due, its TPOT counted tokens that were never streamed, and a stream's failed share was of all the
streams that crossed a window. Such figures are left out, so their metrics have no history and only advise.
"""

from collections.abc import Iterator, Sequence

from tailfault.analysis.gate.entries import Entry
from tailfault.analysis.gate.metrics import Metric
from tailfault.records import CONTROL


def comparable(entries: Sequence[Entry]) -> list[Entry]:
    outdated = set(_with_failures([entry for entry in entries if entry.accepted and not entry.ledger]))
    return [entry if entry.ledger else _without(outdated, entry) for entry in entries]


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
