"""Turns whole columns of a trace's text into times and counts, however a spreadsheet has spelled them.

Everything here works on a column at once, since a trace can have millions of rows.
"""

import contextlib
import re
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailfault.workloads.traffic import Counts

_NANOSECONDS = 10**9
_DATE_AND_TIME = (
    r"^(?P<date>.+?)(?:T|,? +|_| at )(?P<hour>\d{1,2}):(?P<minute>[0-5]\d):(?P<second>[0-5]\d|60)"
    r"(?:[.,](?P<fraction>\d{1,9})\d*)?[\s\x{202f}]*(?P<half>[AaPp][Mm])?"
    r"\s*(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?$"
)
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST = ("%Y %m %d", "%d %m %Y", "%d %m %y", "%Y%m%d", *_NAMED_MONTHS)
_MONTH_FIRST = ("%Y %m %d", "%m %d %Y", "%m %d %y", "%Y%m%d", *_NAMED_MONTHS)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.I)
_SPREADSHEET_DAYS = (40_000, 55_000)  # the years 2009 to 2050
_THOUSANDS = r"[,.' \x{a0}\x{202f}\x{2019}]"
_NUMBER = r"\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_NOT_A_COUNT = "is not a whole number of tokens"
_NOT_A_TIME = "is not a time; write one such as 2023-11-16 18:17:03.979, or a number of seconds"


class BadCell(Exception):
    """`cause` continues a sentence that begins with the cell's text."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row
        self.cause = cause


def read_counts(cells: pa.Array, highest: int) -> Counts:
    if not pc.all(pc.ascii_is_decimal(cells)).as_py():
        # A count is whole, so a mark before three digits can only separate thousands.
        grouped = pc.match_substring_regex(cells, rf"^[1-9]\d{{0,2}}(?:{_THOUSANDS}\d{{3}})+(?:[.,]00?)?$")
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, r"[.,]00?$|\D", ""), cells)
        _require(pc.match_substring_regex(cells, rf"^\+?{_NUMBER}$"), _NOT_A_COUNT)
        cells = pc.replace_substring(cells, ",", ".")
    counts = _numbers(cells)
    _require(counts == np.floor(counts), _NOT_A_COUNT)
    _require(counts <= highest, f"is over the limit of {highest:,} tokens")
    return counts.astype(np.int64)


def read_times(cells: pa.Array) -> Counts:
    """Nanoseconds since the earliest of them."""
    times = _iso_times(cells)
    if times is None:
        is_number = pc.match_substring_regex(cells, rf"^-?{_NUMBER}$")
        if is_number[0].as_py():
            _require(is_number, "is not a number of seconds, as the first row's time is")
            return _numeric_times(_numbers(pc.replace_substring(cells, ",", ".")))
        times = _spelled_times(cells)
    return _from_earliest(times)


def _iso_times(cells: pa.Array) -> Counts | None:
    if pc.min(pc.binary_length(cells)).as_py() >= len("2023-11-16 18:17:03"):
        for zone in (None, "UTC"):
            with contextlib.suppress(pa.ArrowInvalid):
                return np.asarray(cells.cast(pa.timestamp("ns", zone)).cast(pa.int64()))
    return None


def _numeric_times(numbers: NDArray[np.float64]) -> Counts:
    _require(np.abs(numbers) < 1e19, _NOT_A_TIME)
    earliest = numbers.min()
    if _SPREADSHEET_DAYS[0] < earliest < _SPREADSHEET_DAYS[1] and numbers.max() - earliest < 31:
        raise BadCell(0, "could be seconds or a spreadsheet's days; format it as yyyy-mm-dd hh:mm:ss.000")
    # Time since 1970 shows its unit by its size: no date in seconds is as large as 1e11.
    per_second = next((unit for unit in (1e9, 1e6, 1e3) if earliest >= unit * 1e8), 1.0)
    seconds = (numbers - earliest) / per_second
    _require(seconds < 1e9, "is decades after the earliest row; give every time in the same unit")
    return np.asarray(np.round(seconds * 1e6), dtype=np.int64) * 1000


def _spelled_times(cells: pa.Array) -> Counts:
    parts = pc.extract_regex(cells, _DATE_AND_TIME)
    _require(parts.is_valid(), _NOT_A_TIME)
    clock = _time_of_day(parts)
    dates = parts.field("date").dictionary_encode()
    readings = [
        np.array([_midnight(date, formats) for date in dates.dictionary.to_pylist()])[dates.indices]
        for formats in (_DAY_FIRST, _MONTH_FIRST)
    ]
    whole = [days.astype(np.int64) * _NANOSECONDS + clock for days in readings if not np.isnan(days).any()]
    if not whole:
        raise BadCell(max(int(np.isnan(days).argmax()) for days in readings), _NOT_A_TIME)
    # Only the gaps matter, so an ambiguous date is harmless until the trace passes midnight.
    if not np.array_equal(_from_earliest(whole[0]), _from_earliest(whole[-1])):
        row = int(np.argmax(readings[0] != readings[1]))
        raise BadCell(row, "could have the day or the month first; write dates as 2023-11-16")
    return np.asarray(whole[0])


def _time_of_day(parts: pa.StructArray) -> Counts:
    """Nanoseconds since midnight, in UTC where the rows name a zone."""
    hour, minute, second = (_numbers(parts.field(name)) for name in ("hour", "minute", "second"))
    half = pc.utf8_lower(parts.field("half"))
    twelve_hour = np.asarray(pc.not_equal(half, ""))
    _require(hour <= np.where(twelve_hour, 12, 23), _NOT_A_TIME)
    hour = np.where(twelve_hour, hour % 12 + 12 * np.asarray(pc.equal(half, "pm")), hour)

    zoned = np.asarray(pc.not_equal(parts.field("zone"), ""))
    _require(zoned == zoned[0], "differs from the first row in naming a time zone; give all or none one")
    zones = parts.field("zone").dictionary_encode()
    ahead = np.array([_seconds_ahead(zone) for zone in zones.dictionary.to_pylist()])[zones.indices]

    seconds: Counts = (hour * 3600 + minute * 60 + second - ahead).astype(np.int64)
    return seconds * _NANOSECONDS + _numbers(pc.utf8_rpad(parts.field("fraction"), 9, "0")).astype(np.int64)


def _seconds_ahead(zone: str) -> int:
    if not zone.startswith(("+", "-")):
        return 0
    digits = zone[1:].replace(":", "").ljust(4, "0")
    return int(zone[0] + "1") * (int(digits[:2]) * 3600 + int(digits[2:]) * 60)


def _midnight(date: str, formats: tuple[str, ...]) -> float:
    """Seconds since 1970, or NaN."""
    words = " ".join(re.findall(r"\w+", _WEEKDAY.sub("", date)))
    for spelling in formats:
        with contextlib.suppress(ValueError):
            day = datetime.strptime(words, spelling)
            if 1900 <= day.year <= 2150:
                return (day - datetime(1970, 1, 1)).total_seconds()
    return float("nan")


def _from_earliest(times: Counts) -> Counts:
    return times - int(times.min())


def _numbers(cells: pa.Array) -> NDArray[np.float64]:
    return np.asarray(cells.cast(pa.float64()))


def _require(holds: pa.Array | NDArray[np.bool_], cause: str) -> None:
    rows = np.asarray(holds)
    if not rows.all():
        raise BadCell(int(rows.argmin()), cause)
