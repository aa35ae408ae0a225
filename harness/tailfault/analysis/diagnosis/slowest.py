"""Where the slowest 1% of requests spent their time, under each condition."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tailfault.analysis.arrays import Floats, Indices, Span, cuts, known_or_zero
from tailfault.analysis.conditions import History
from tailfault.analysis.diagnosis.picked import Picked, largest, pick, places_in
from tailfault.analysis.explanations import Phases, SlowestRequests
from tailfault.analysis.subject import Subject
from tailfault.analysis.traffic import Traffic

_ONE_IN = 100
_FAILURES_FIRST_MS = 1e9


def slowest_requests(subjects: Sequence[Subject], history: History) -> list[SlowestRequests]:
    """Nothing for a workload whose requests were not split into phases."""
    return [each for subject in subjects for each in _of_workload(subject, history)]


def _of_workload(subject: Subject, history: History) -> Iterator[SlowestRequests]:
    traffic = subject.traffic
    if np.isnan(traffic.column("upload_ms")).all():
        return
    slowness = _slowness(traffic)
    groups = [
        _slowest(traffic, slowness, subject.ledger.wait.charges.of(condition))
        for condition in history.conditions
    ]
    for condition, group, picked in zip(history.conditions, groups, pick(traffic, groups), strict=True):
        if len(group):
            yield SlowestRequests(
                workload=subject.name,
                condition=condition,
                slowest=_phases(picked),
                failed=int(np.count_nonzero(~traffic.ok[group])),
                ranked_by="longest_wait" if traffic.info.streams else "latency",
            )


def _slowness(traffic: Traffic) -> Floats:
    """A stream is long because its answer is. What its reader feels is its longest wait for a token."""
    waited_ms = traffic.column("latency_ms")
    failed_after_ms = known_or_zero(waited_ms[~traffic.ok])
    if traffic.info.streams:
        np.fmax(traffic.column("ttft_ms"), traffic.column("max_gap_ms"), out=waited_ms)
    waited_ms[~traffic.ok] = _FAILURES_FIRST_MS + failed_after_ms
    return known_or_zero(waited_ms)


def _slowest(traffic: Traffic, slowness: Floats, spans: Sequence[Span]) -> Indices:
    places = places_in(cuts(traffic.due_s, spans))
    return places[largest(slowness[places], math.ceil(len(places) / _ONE_IN))]


def _phases(picked: Picked) -> Phases:
    total, lag, connect, upload, wait, receive = np.nan_to_num(
        [
            picked.latency_ms,
            picked.lag_ms,
            picked.connect_ms,
            picked.upload_ms,
            picked.wait_ms,
            picked.receive_ms,
        ]
    )
    # A request that was never sent, or never connected, ended in a phase that has no time on record.
    rest = total - lag - connect - upload - wait - receive
    unsent = np.isnan(picked.lag_ms)
    unconnected = ~unsent & np.isnan(picked.upload_ms)
    told = picked.server_ms[~np.isnan(picked.server_ms)]
    return Phases(
        requests=len(total),
        total_ms=total.mean(),
        send_lag_ms=(lag + rest * unsent).mean(),
        connect_ms=(connect + rest * unconnected).mean(),
        upload_ms=upload.mean(),
        wait_ms=wait.mean(),
        receive_ms=receive.mean(),
        server_ms=told.mean() if len(told) else None,
    )
