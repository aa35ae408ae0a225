"""Names for the array types, and stretches of time as cuts of an array that is in order of time."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

CHUNK = 65_536


class Span(NamedTuple):
    """From `start_s` up to, but not including, `end_s`."""

    start_s: float
    end_s: float

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s


def cuts(at_s: Floats, spans: Sequence[Span]) -> list[slice]:
    edges = np.searchsorted(at_s, np.array(spans, dtype=float).reshape(-1, 2))
    return [slice(first, last) for first, last in edges.tolist()]


def counts(at_s: Floats, spans: Sequence[Span]) -> Indices:
    return np.array([cut.stop - cut.start for cut in cuts(at_s, spans)], dtype=np.intp)


def within(at_s: Floats, spans: Sequence[Span]) -> Flags:
    inside = np.zeros(len(at_s), dtype=bool)
    for cut in cuts(at_s, spans):
        inside[cut] = True
    return inside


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


def selection(rows: Indices) -> Indices | slice:
    """Ascending rows, as a slice if none between them is left out: that takes them without a copy."""
    unbroken = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return slice(int(rows[0]), int(rows[-1]) + 1) if unbroken else rows


def kept(values: Floats, keep: Flags) -> Floats:
    """The same array, and no copy, if all are kept."""
    return values if keep.all() else values[keep]


def known_or_zero(values: Floats) -> Floats:
    """In place, which `np.nan_to_num` does several times more slowly."""
    np.copyto(values, 0, where=np.isnan(values))
    return values


def chunks(length: int) -> Iterator[slice]:
    """Stretches of a long array, each short enough to be worked on within the processor's cache."""
    return (slice(first, first + CHUNK) for first in range(0, length, CHUNK))


def divide(span: Span, parts: int) -> list[Span]:
    edges = np.linspace(span.start_s, span.end_s, parts + 1).tolist()
    return [Span(edges[part], edges[part + 1]) for part in range(parts)]


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, and without overlap."""
    joined: list[Span] = []
    for span in sorted(spans):
        if joined and span.start_s <= joined[-1].end_s:
            joined[-1] = Span(joined[-1].start_s, max(joined[-1].end_s, span.end_s))
        elif span.length_s > 0:
            joined.append(span)
    return joined


def without(span: Span, taken: Sequence[Span]) -> list[Span]:
    """What is left of it. `taken` is merged."""
    left, since_s = [], span.start_s
    for place in range(bisect_right(taken, since_s, key=lambda each: each.end_s), len(taken)):
        if taken[place].start_s >= span.end_s:
            break
        left.append(Span(since_s, taken[place].start_s))
        since_s = taken[place].end_s
    return [each for each in (*left, Span(since_s, span.end_s)) if each.length_s > 0]
