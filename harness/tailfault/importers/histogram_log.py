"""Percentiles from an HdrHistogram interval log (V2), each tag by itself.

The library's own log reader merges tagged rows with untagged ones, so only its decoder is used.
"""

import bisect
import io
import itertools
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
from hdrh import codec
from hdrh.histogram import HdrHistogram

from tailfault.analysis.stats.percentiles import USUAL, rank
from tailfault.analysis.stats.power import rough_below, sample_floor
from tailfault.errors import BadInput
from tailfault.importers.request_log import open_log
from tailfault.inputs.files import require_within
from tailfault.inputs.tables import first_lines
from tailfault.inputs.times import PER_SECOND
from tailfault.store.model import Saved
from tailfault.units import TimeUnit
from tailfault.wording import label

PERCENTILES = (*USUAL, 99.99)
MAX_TAGS = 1000

_INTERVAL = re.compile(r"(?:Tag=([^,]*),)?(?:[\d.]+,){3}(\S+)")
_SIGNS = (b"#[Histogram log format", b'"StartTimestamp"', b",HIST")
_THREE_DIGITS = 10  # as a half magnitude
_OURS = "#Values are in nanoseconds"
_UNDECODABLE = (
    ValueError,
    IndexError,
    OverflowError,
    zlib.error,
    codec.HdrCookieException,
    codec.HdrLengthException,
)


class Value(Saved):
    """`raw` is in the log's own unit, and only as precise as the log; None with too few values to say."""

    raw: int | None
    ms: float | None
    """None also where the unit is unknown."""
    rough: bool = False


class Tagged(Saved):
    tag: str | None
    count: int
    percentiles: dict[str, Value]
    max: Value


class HistogramLog(Saved):
    format: int = 1
    unit: TimeUnit | None
    tags: tuple[Tagged, ...]


class _Buckets(NamedTuple):
    """What turns a place in a histogram into a value. It may differ from one interval to the next."""

    unit_magnitude: int
    half_magnitude: int

    def value_at(self, place: int) -> int:
        """As the Java library gives it once the intervals are added up in a histogram of three digits."""
        bucket = max(0, (place >> self.half_magnitude) - 1)
        lowest = (place - (bucket << self.half_magnitude)) << (bucket + self.unit_magnitude)
        lost_bits = max(0, lowest.bit_length() - 1 - max(self.half_magnitude, _THREE_DIGITS))
        return lowest | ((1 << lost_bits) - 1)


def is_histogram_log(path: Path) -> bool:
    file = open_log(path)
    opening = file.opening(4000)
    if opening.startswith(b"PAR1") or not any(sign in opening for sign in _SIGNS):
        return False
    lines = (line.decode().strip() for line in itertools.islice(first_lines(file), 100))
    return any(line.startswith(("#[Hist", '"StartTimestamp","I')) or _is_histogram(line) for line in lines)


def _is_histogram(line: str) -> bool:
    match = _INTERVAL.fullmatch(line)
    return bool(match and re.match(r"HIST\w{12}", match[2]))


def read_histogram_log(path: Path, unit: TimeUnit | None = None) -> HistogramLog:
    """The format does not record its unit. Only tailfault's own logs say theirs, in a comment."""
    tags: dict[str | None, dict[_Buckets, Counter[int]]] = {}
    ours = False
    for piece in open_log(path).pieces():
        for number, line in enumerate(map(str.strip, io.StringIO(piece.text.decode())), piece.first_line):
            ours = ours or line.startswith(_OURS)
            if not line or line.startswith(("#", '"StartTimestamp"')):
                continue
            tag, histogram = _interval(line, f"{path}:{number}")
            buckets = _Buckets(histogram.unit_magnitude, histogram.sub_bucket_half_count_magnitude)
            counts = np.ctypeslib.as_array(histogram.counts)
            places = np.flatnonzero(counts)
            held = tags.setdefault(unquote(tag) if ours and tag else tag, {}).setdefault(buckets, Counter())
            held.update(dict(zip(places.tolist(), counts[places].tolist(), strict=True)))
            require_within(MAX_TAGS, len(tags), "tags", f"{path}:{number}", "this log")
    if ours and unit not in (None, "ns"):
        raise BadInput(f"{path}: this log says that its values are nanoseconds; leave --unit out")
    unit = "ns" if ours else unit
    found = tuple(_summed(tag, parts, unit) for tag, parts in tags.items())
    if not any(each.count for each in found):
        raise BadInput(f"{path}: this log holds no value")
    return HistogramLog(unit=unit, tags=found)


def _interval(line: str, place: str) -> tuple[str | None, HdrHistogram]:
    if not (match := _INTERVAL.fullmatch(line)):
        raise BadInput(f"{place}: this is not an interval: three numbers and a histogram; mend or remove it")
    try:
        return match[1], HdrHistogram.decode(match[2])
    except _UNDECODABLE as error:
        raise BadInput(
            f"{place}: this histogram is damaged, or is not of whole numbers in the V2 encoding"
        ) from error


def _summed(tag: str | None, parts: dict[_Buckets, Counter[int]], unit: TimeUnit | None) -> Tagged:
    held = sorted((buckets.value_at(at), n) for buckets, part in parts.items() for at, n in part.items())
    up_to = list(itertools.accumulate(count for _, count in held))
    total = up_to[-1] if up_to else 0

    def value(percentile: float, floor: int, rough: int) -> Value:
        if total < floor:
            return Value(raw=None, ms=None)
        raw = held[bisect.bisect_left(up_to, rank(percentile, total))][0]
        return Value(raw=raw, ms=raw * 1000 / PER_SECOND[unit] if unit else None, rough=total < rough)

    percentiles = {label(each): value(each, sample_floor(each), rough_below(each)) for each in PERCENTILES}
    return Tagged(tag=tag, count=total, percentiles=percentiles, max=value(100, 1, 0))
