"""Tells a queue from a longer path, where the evidence can. They have different owners and different cures.

A round trip that is higher may be either. Two things show a queue: traffic that swells for just as long, and
the sawtooth of TCP filling a buffer, backing off and filling it again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tailfault import units
from tailfault.analysis.stats.arrays import Floats, Span
from tailfault.features.incident.change_points import is_sawtooth
from tailfault.features.incident.episode import PathEpisode
from tailfault.features.incident.segmentation import LEAST_DELAY_MS
from tailfault.features.incident.sources import Source
from tailfault.wording import duration

BUFFERS_A_WINDOW = 3
"""A `queue_bloat` needs this many times its depth to fill and to drain."""

_APART_S = 0.5
_SWELLING, _PARTS = 3, 10
_MOST_ABOVE_THE_MEDIAN = 1.5
_LEAST_BYTES, _DEEPEST_MS = 22_000, 7900
"""Just within the queues that the lab's link can hold."""


def with_queues(episodes: Sequence[PathEpisode], sources: Sequence[Source]) -> list[PathEpisode]:
    """Delays that a standing queue explains become one, with the resends of its overflow."""
    found = [each for each in episodes if each.family != "delay_ms"]
    for parts in _unbroken([each for each in episodes if each.family == "delay_ms"]):
        explained = _explained(parts, episodes, sources)
        for queue in (each for each in explained if each.kind == "queue"):
            found = [each for each in found if not _is_overflow(each, queue)]
        found += explained
    return sorted(found, key=lambda each: each.span)


def _unbroken(delays: Sequence[PathEpisode]) -> Iterator[list[PathEpisode]]:
    parts: list[PathEpisode] = []
    for delay in sorted(delays, key=lambda each: each.span):
        if parts and delay.start_s > max(each.end_s for each in parts) + _APART_S:
            yield parts
            parts = []
        parts.append(delay)
    if parts:
        yield parts


def _explained(
    parts: list[PathEpisode], everything: Sequence[PathEpisode], sources: Sequence[Source]
) -> list[PathEpisode]:
    last = max(parts, key=lambda each: each.end_s)
    span = Span(parts[0].start_s, last.end_s)
    seen_ms = list(_added_ms(span, sources))
    if not seen_ms:
        return parts
    low_ms, depth_ms, high_ms = np.percentile(max(seen_ms, key=len), [10, 50, 90]).tolist()
    rates = (_swollen_rate(span, everything, source) for source in sources)
    bits_per_s = max((each for each in rates if each * depth_ms / 8e3 > _LEAST_BYTES), default=0.0)
    if bits_per_s:
        why = f"Traffic swells to {units.BIT_RATE.format(bits_per_s, 3)} for just as long."
    elif any(is_sawtooth(each, LEAST_DELAY_MS) for each in seen_ms):
        why = (
            f"The delay climbs and falls back, mostly between {duration(low_ms)} and {duration(high_ms)},"
            " as it does where TCP fills a buffer."
        )
    else:
        return _remarked(parts, "Round trips alone can't tell a queue from a longer path; it plays as delay.")
    is_standing = high_ms <= _MOST_ABOVE_THE_MEDIAN * depth_ms
    fits = LEAST_DELAY_MS <= depth_ms <= min(_DEEPEST_MS, 1e3 * span.length_s / BUFFERS_A_WINDOW)
    is_shaped = any(each.family == "rate_mbit" and each.overlap_s(span) > 0 for each in everything)
    if is_shaped or not (is_standing and fits):
        return _remarked(parts, f"{why} That is a queue, but no standing one can play it, so delay does.")
    queue = replace(
        parts[0],
        kind="queue",
        end_s=last.end_s,
        end_blur_s=last.end_blur_s,
        size=depth_ms,
        usual=bits_per_s,
        files=tuple(dict.fromkeys(name for each in parts for name in each.files)),
        rows=None,
        remark=why,
    )
    return [queue]


def _remarked(episodes: Sequence[PathEpisode], remark: str) -> list[PathEpisode]:
    return [replace(each, remark=remark) for each in episodes]


def _added_ms(span: Span, sources: Sequence[Source]) -> Iterator[Floats]:
    """Above the usual round trip, for each series of the path that rose then."""
    for source in (each for each in sources if not each.log):
        own = Span(span.start_s - source.shift_s, span.end_s - source.shift_s)
        for series, segmented in zip(source.evidence.series, source.segmentations, strict=True):
            rose = any(each.family == "delay_ms" and each.overlap_s(own) > 0 for each in segmented.episodes)
            within = (own.start_s <= series.at_s) & (series.at_s < own.end_s) & np.isfinite(series.values)
            if rose and within.any() and segmented.usual_ms is not None:
                yield series.values[within] - segmented.usual_ms


def _swollen_rate(span: Span, everything: Sequence[PathEpisode], source: Source) -> float:
    """The bits a second that a capture saw all through the span, if far more than around it; else 0."""
    if (carried := source.evidence.carried) is None:
        return 0.0

    def rates(edges_s: Floats) -> Floats:
        bits = 8 * np.interp(edges_s - source.shift_s, carried.at_s, carried.bytes_so_far)
        return np.asarray(np.diff(bits) / np.diff(edges_s))

    edges_s = np.linspace(*source.span, 201)
    is_quiet = np.ones(len(edges_s) - 1, bool)
    for episode in everything:
        is_quiet &= (edges_s[1:] <= episode.start_s) | (edges_s[:-1] >= episode.end_s)
    if not is_quiet.any():
        return 0.0
    before_s = np.array([span.start_s - span.length_s, span.start_s]) - _APART_S
    usual = max(rates(edges_s)[is_quiet].mean(), rates(before_s)[0])
    during = rates(np.linspace(*span, _PARTS + 1))
    return float(np.median(during)) if np.quantile(during, 0.2) > _SWELLING * usual else 0.0


def _is_overflow(episode: PathEpisode, queue: PathEpisode) -> bool:
    is_within = episode.start_s > queue.start_s - _APART_S and episode.end_s < queue.end_s + 2 * _APART_S
    return episode.kind == "loss" and episode.indirect and is_within
