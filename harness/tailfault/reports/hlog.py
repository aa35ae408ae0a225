"""The run as an HdrHistogram interval log, which other tools can merge and plot.

A histogram cannot hold infinity, so a failure stands at its workload's timeout: never among the fast answers.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote

import numpy as np
from hdrh.histogram import HdrHistogram
from numpy.typing import NDArray

from tailfault.records import Outcome
from tailfault.store.run import Run

MAX_INTERVALS = 3600
NS_PER_MS = 1e6
LOWEST_NS = 1000
HIGHEST_NS = 14 * 86_400 * 10**9
SIGNIFICANT_FIGURES = 3

_STREAM_METRICS = ("ttft", "tpot", "max_gap")


@dataclass(frozen=True)
class _Track:
    tag: str
    due_s: NDArray[np.float64]
    ms: NDArray[np.float64]


def hlog_lines(run: Run) -> Iterator[str]:
    yield from _header(run.manifest.started_at)
    tracks = [track for track in _tracks(run) if len(track.due_s)]
    if not tracks:
        return
    last_s = max(float(track.due_s[-1]) for track in tracks)
    length_s = max(1, math.ceil(last_s / MAX_INTERVALS))
    histogram = HdrHistogram(LOWEST_NS, HIGHEST_NS, SIGNIFICANT_FIGURES)
    for start_s in range(0, int(last_s) + 1, length_s):
        for track in tracks:
            first, last = np.searchsorted(track.due_s, (start_s, start_s + length_s))
            if first < last:
                _fill(histogram, track.ms[first:last])
                max_ms = histogram.get_max_value() / NS_PER_MS
                encoded = histogram.encode().decode()
                yield f"Tag={track.tag},{start_s:.3f},{length_s:.3f},{max_ms:.3f},{encoded}\n"


def _header(started_at: str) -> Iterator[str]:
    yield "#[Histogram log format version 1.3]\n"
    yield "#Values are in nanoseconds, and Interval_Max in milliseconds. Tags are WORKLOAD.METRIC.\n"
    yield "#A request counts in the interval in which it was due. A failure counts as the timeout or more.\n"
    try:
        started = datetime.fromisoformat(started_at).astimezone(UTC)
    except ValueError:
        pass  # the start time is optional, and intervals are relative to it anyway
    else:
        yield f"#[StartTime: {started.timestamp():.3f} (seconds since epoch), {started.isoformat()}]\n"
        yield f"#[BaseTime: {started.timestamp():.3f} (seconds since epoch)]\n"
    yield '"StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram"\n'


def _tracks(run: Run) -> Iterator[_Track]:
    requests = run.requests
    due_s = requests["due_s"].to_numpy(np.float64)
    failed = (requests["outcome"] != Outcome.OK).to_numpy()
    settled = (requests["outcome"] != Outcome.INTERRUPTED).to_numpy() & (due_s < run.settled_s)
    for name, workload in run.manifest.workloads.items():
        chosen = np.flatnonzero(settled & (requests["workload"] == name).to_numpy())
        for metric in ("latency", *(_STREAM_METRICS if workload.streams else ())):
            ms = requests[f"{metric}_ms"].to_numpy(np.float64)[chosen]
            ms = np.where(failed[chosen], np.fmax(ms, workload.timeout_s * 1e3), ms)
            known = ~np.isnan(ms)
            tag = quote(name, safe="", errors="backslashreplace")  # a tag may hold no comma or space
            yield _Track(f"{tag}.{metric}", due_s[chosen][known], ms[known])


def _fill(histogram: HdrHistogram, ms: NDArray[np.float64]) -> None:
    """Leaves the histogram as `reset` and then `record_value` for each would, without a Python loop."""
    units = np.clip(ms * NS_PER_MS, 0, HIGHEST_NS).astype(np.int64) >> histogram.unit_magnitude
    half_magnitude = histogram.sub_bucket_half_count_magnitude
    bit_lengths = np.frexp(units)[1].astype(np.int64)
    buckets = np.maximum(bit_lengths - half_magnitude - 1, 0)
    slots = (buckets << half_magnitude) + (units >> buckets)
    np.ctypeslib.as_array(histogram.counts)[:] = np.bincount(slots, minlength=histogram.counts_len)
    histogram.set_internal_tacking_values(int(slots.min()), int(slots.max()), len(slots))
