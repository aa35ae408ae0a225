"""Where the slowest 1% of requests spent their time, under each condition."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tailfault.analysis.diagnosis.request_evidence import Picked, pick
from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.ledger import Ledger
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.findings import Phases, SlowestRequests
from tailfault.analysis.stats.arrays import Indices, cuts, largest, places_in

_ONE_IN = 100


def slowest_requests(
    workloads: Sequence[MeasuredWorkload], schedule: PlayedSchedule
) -> list[SlowestRequests]:
    """Nothing for a workload whose requests were not split into phases."""
    return [each for workload in workloads for each in _of_workload(workload, schedule)]


def _of_workload(workload: MeasuredWorkload, schedule: PlayedSchedule) -> Iterator[SlowestRequests]:
    traffic = workload.traffic
    if np.isnan(traffic.column("upload_ms")).all():
        return
    ledger = workload.ledger
    found = [_slowest(ledger, condition) for condition in schedule.conditions]
    picks = pick(traffic, [group for group, _ in found])
    for condition, (group, failed), picked in zip(schedule.conditions, found, picks, strict=True):
        if len(group):
            yield SlowestRequests(
                workload=workload.name,
                condition=condition,
                slowest=_phases(picked),
                failed=failed,
                ranked_by="longest_wait" if traffic.info.streams else "latency",
            )


def _slowest(ledger: Ledger, condition: str) -> tuple[Indices, int]:
    """Those requests, and how many of them are the condition's failures, which rank first.

    A stream is long because its answer is. What its reader feels is its longest wait for a token.
    """
    spans = ledger.failures.charges.of(condition)
    count, failed = math.ceil(ledger.failures.total(spans)[1] / _ONE_IN), ledger.failures.rows_in(spans)
    rows, ms = [], []
    for each in ledger.timed[:2]:
        places = places_in(cuts(each.at_s, each.charges.of(condition)))
        places = places[largest(each.ms[places], count)]
        rows.append(each.rows[places])
        ms.append(each.ms[places])
    spread = failed[:: max(1, len(failed) // max(1, count))]
    ranked = np.concatenate([spread, np.concatenate(rows)[np.argsort(-np.concatenate(ms), kind="stable")]])
    return pd.unique(ranked)[:count].astype(np.intp), min(count, len(failed))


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
    # A request that never connected ended in a phase that has no time on record.
    rest = total - lag - connect - upload - wait - receive
    unconnected = np.isnan(picked.upload_ms)
    told = picked.server_ms[~np.isnan(picked.server_ms)]
    return Phases(
        requests=len(total),
        total_ms=total.mean(),
        send_lag_ms=lag.mean(),
        connect_ms=(connect + rest * unconnected).mean(),
        upload_ms=upload.mean(),
        wait_ms=wait.mean(),
        receive_ms=receive.mean(),
        server_ms=told.mean() if len(told) else None,
    )
