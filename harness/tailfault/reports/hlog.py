"""The run as an HdrHistogram interval log, which other tools can merge and plot.

A histogram cannot hold infinity, so a failure stands at its workload's timeout: never among the fast answers.
"""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from operator import itemgetter
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
from hdrh.histogram import HdrHistogram

from tailfault.analysis.measure.requests import JudgedRequests
from tailfault.analysis.stats.arrays import Flags, Floats, Indices, Span, cuts, kept
from tailfault.records import Outcome
from tailfault.store.run import Run

MAX_INTERVALS = 3600
NS_PER_MS = 1e6
LOWEST_NS = 1000
HIGHEST_NS = 14 * 86_400 * 10**9
SIGNIFICANT_FIGURES = 3

_STREAM_METRICS = ("ttft", "tpot", "max_gap")
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023


class _Track(NamedTuple):
    tag: str
    due_s: Floats
    ms: Floats


def hlog_lines(run: Run) -> Iterator[str]:
    yield from _header(run.manifest.started_at)
    due_s = run.request_columns["due_s"].to_numpy(np.float64)
    settled = (run.request_columns["outcome"] != Outcome.INTERRUPTED).to_numpy() & (due_s < run.settled_s)
    last_s = float(due_s.max(where=settled, initial=0))
    length_s = max(1, math.ceil(last_s / MAX_INTERVALS))
    starts_s = range(0, int(last_s) + 1, length_s)
    # One track is held at a time, and its lines wait for those of the others.
    lines = [line for track in _tracks(run, due_s, settled) for line in _intervals(track, starts_s)]
    yield from (line for _, line in sorted(lines, key=itemgetter(0)))


def _intervals(track: _Track, starts_s: range) -> Iterator[tuple[int, str]]:
    histogram = HdrHistogram(LOWEST_NS, HIGHEST_NS, SIGNIFICANT_FIGURES)
    length_s = starts_s.step
    spans = [Span(start_s, start_s + length_s) for start_s in starts_s]
    for start_s, cut in zip(starts_s, cuts(track.due_s, spans), strict=True):
        ms = track.ms[cut]
        if len(ms := ms[~np.isnan(ms)]):
            _fill(histogram, ms)
            max_ms = histogram.max_value / NS_PER_MS
            encoded = histogram.encode().decode()
            yield start_s, f"Tag={track.tag},{start_s:.3f},{length_s:.3f},{max_ms:.3f},{encoded}\n"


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


def _tracks(run: Run, due_s: Floats, settled: Flags) -> Iterator[_Track]:
    requests = run.request_columns
    for name, workload in run.manifest.workloads.items():
        chosen = settled & (requests["workload"] == name).to_numpy()
        own_due_s = kept(due_s, chosen)
        traffic = JudgedRequests(name, workload, requests, np.flatnonzero(chosen))
        tag = quote(name, safe="", errors="backslashreplace")  # a tag may hold no comma or space
        for metric in ("latency", *(_STREAM_METRICS if workload.streams else ())):
            ms = traffic.times(metric)
            if (failed := np.isinf(ms)).any():
                ms[failed] = np.fmax(traffic.column(f"{metric}_ms")[failed], workload.timeout_s * 1e3)
            yield _Track(f"{tag}.{metric}", own_due_s, ms)


def _slots(histogram: HdrHistogram, ms: Floats) -> Indices:
    """Slots are evenly spaced up to a point. Past it, one is a float's exponent and its leading bits."""
    half_magnitude = histogram.sub_bucket_half_count_magnitude
    units = (ms * (NS_PER_MS / 2**histogram.unit_magnitude)).clip(0, HIGHEST_NS >> histogram.unit_magnitude)
    slots: Indices = units.view(np.int64) >> (_MANTISSA_BITS - half_magnitude)
    slots -= (_EXPONENT_BIAS + half_magnitude - 1) << half_magnitude
    even = units < 2**half_magnitude
    slots[even] = units[even]
    return slots


def _fill(histogram: HdrHistogram, ms: Floats) -> None:
    """It then encodes as after `reset` and `record_value` for each. No count above its maximum is read."""
    slots = _slots(histogram, ms)
    lowest = int(slots.min())
    filled = np.bincount(slots - lowest)
    highest = lowest + len(filled) - 1
    counts = np.frombuffer(histogram.counts, np.int64)
    counts[:lowest] = 0
    counts[lowest : highest + 1] = filled
    histogram.set_internal_tacking_values(lowest, highest, len(slots))
