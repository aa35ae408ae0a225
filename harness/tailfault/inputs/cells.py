"""Turns whole columns of text into times, numbers and lists, however a spreadsheet has spelled them.

Everything here works on many rows at once, since a table can have millions. Cells are text, or
numbers and lists where JSON has typed them.
"""

import contextlib
import re
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailfault.units import TimeUnit as TimeUnit
from tailfault.workloads.traffic import Counts

PER_SECOND: dict[TimeUnit, float] = {"ns": 1e9, "us": 1e6, "ms": 1e3, "s": 1.0}
NOTHING = r"(?i)^(?:|-|na|n/a|#n/a|nan|null|none)$"
"""The ways in which a cell says that it has no value."""

_NANOSECONDS = 10**9
_DATE_AND_TIME = (
    r"^(?P<date>.+?)(?:T|,? +|_|:| at )(?P<hour>\d{1,2}):(?P<minute>[0-5]\d):(?P<second>[0-5]\d|60)"
    r"(?:[.,](?P<fraction>\d{1,9})\d*)?[\s\x{202f}]*(?P<half>[AaPp][Mm])?"
    r"\s*(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?$"
)
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST = ("%Y %m %d", "%d %m %Y", "%d %m %y", "%Y%m%d", *_NAMED_MONTHS)
_MONTH_FIRST = ("%Y %m %d", "%m %d %Y", "%m %d %y", "%Y%m%d", *_NAMED_MONTHS)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.I)
_SPREADSHEET_DAYS = (40_000, 55_000)  # the years 2009 to 2050
_UNIX_SECONDS = (1e9, 4e9)  # the years 2001 to 2096
_THOUSANDS = r"[,.' \x{a0}\x{202f}\x{2019}]"
_SPACES = r"[' \x{a0}\x{202f}\x{2019}]"
_MAYBE_GROUPED = r"^[1-9]\d{0,2}[.,]\d{3}$"
_NUMBER = r"\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_SEEMS_GROUPED = "may have a mark between its thousands; write numbers without one"
_NOT_A_COUNT = "is not a whole number of tokens"
_NOT_BLOCKS = "is not a list of whole numbers, such as [0, 1, 2]"
_BLOCK = r'"?(-?\d{1,40})(?:\.0)?"?'
_BLOCKS = rf"^(?:\[\s*(?:{_BLOCK}(?:\s*,\s*{_BLOCK})*)?\s*\])?$"
_NOT_A_TIME = "is not a time; write one such as 2023-11-16 18:17:03.979, or a number of seconds"


class BadCell(Exception):
    """`cause` continues a sentence that begins with the cell's text."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row
        self.cause = cause


def numbers_in(cells: pa.Array, trust_points: bool = False) -> NDArray[np.float64]:
    """NaN where a cell has no value. With `trust_points`, 1.250 is never taken for a grouped 1250."""
    if cells.type != pa.string():
        return _numbers(cells)
    try:
        cells[:1].cast(pa.float64())  # a cast that fails is slow, so one cell goes first
        numbers = _numbers(cells)
    except pa.ArrowInvalid:
        numbers = _numbers(_respelled(cells))
    # Among whole numbers under 1,000, a spreadsheet's 1,250 would pass for 1.25.
    whole = numbers == np.floor(numbers)
    if not (trust_points or whole.all()) and np.mean(whole & (numbers >= 10) & (numbers < 1000)) > 0.1:
        grouped = _matching(cells, _MAYBE_GROUPED)
        if (grouped | whole | np.isnan(numbers)).all():
            require(~grouped | whole, _SEEMS_GROUPED)
    return numbers


def _respelled(cells: pa.Array) -> pa.Array:
    """As Arrow reads numbers: with a point for a comma."""
    cells = _ungrouped(pc.if_else(pc.match_substring_regex(cells, NOTHING), "nan", cells))
    commas, points = (np.asarray(pc.match_substring(cells, mark).fill_null(False)) for mark in ",.")
    beside_plain = commas.any() and (points.any() or _matching(cells, r"^[1-9]\d{1,2}$").any())
    if beside_plain and _matching(cells, _MAYBE_GROUPED)[commas].all():
        require(~commas, _SEEMS_GROUPED)
    if commas.any() and points.any():
        rarer = commas if commas.sum() < points.sum() else points
        require(~rarer, "differs from other rows in its decimal mark; write numbers as 1234.5")
    cells = pc.replace_substring(cells, ",", ".")
    number = r"(?i)^[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)$"
    require(pc.match_substring_regex(cells, number).fill_null(True), "is not a number, such as 12.5")
    return cells


def _ungrouped(cells: pa.Array) -> pa.Array:
    """Without marks between thousands, where they can be nothing else."""
    cells = pc.replace_substring_regex(cells, rf"(\d){_SPACES}(\d{{3}})", r"\1\2")
    for mark, point in (",.", ".,"):
        grouped = pc.match_substring_regex(cells, rf"^\d{{1,3}}(?:[{mark}]\d{{3}})+[{point}]\d+$")
        cells = pc.if_else(grouped, pc.replace_substring(cells, mark, ""), cells)
    return cells


def read_counts(cells: pa.Array, highest: int) -> NDArray[np.int32]:
    require(cells.is_valid(), _NOT_A_COUNT)
    if cells.type == pa.string() and not pc.all(pc.ascii_is_decimal(cells)).as_py():
        # A count is whole, so a mark before three digits can only separate thousands.
        grouped = pc.match_substring_regex(cells, rf"^[1-9]\d{{0,2}}(?:{_THOUSANDS}\d{{3}})+(?:[.,]00?)?$")
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, r"[.,]00?$|\D", ""), cells)
        require(pc.match_substring_regex(cells, rf"^\+?{_NUMBER}$"), _NOT_A_COUNT)
        cells = pc.replace_substring(cells, ",", ".")
    counts = _numbers(cells)
    require((counts == np.floor(counts)) & (counts >= 0), _NOT_A_COUNT)
    require(counts <= highest, f"is over the limit of {highest:,} tokens")
    return counts.astype(np.int32)


def check_blocks(cells: pa.Array) -> None:
    if cells.type == pa.string():
        require(pc.match_substring_regex(cells, _BLOCKS), _NOT_BLOCKS)
    elif (ids := cells.flatten()).null_count:
        first = int(np.asarray(ids.is_valid()).argmin())
        raise BadCell(pc.list_parent_indices(cells)[first].as_py(), _NOT_BLOCKS)


def read_blocks(cells: pa.Array) -> pa.Array:
    """Checked cells as lists of 64-bit ids. A wider hash keeps its low bits."""
    lists = pa.list_(pa.int64())
    if cells.type != pa.string():
        return cells.fill_null(pa.scalar([], lists))
    written = (re.findall(_BLOCK, cell) for cell in cells.to_pylist())
    return pa.array([[(int(each) + 2**63) % 2**64 - 2**63 for each in ids] for ids in written], lists)


class Clock(NamedTuple):
    """A column's times, and what places them beside another file's."""

    at_ns: Counts
    """Since the earliest row."""
    assumed_unit: TimeUnit | None = None
    """Set when the times are numbers whose unit nothing showed."""
    earliest_ns: int = 0
    """The earliest row's own time: since 1970, or since whatever its numbers count from."""
    zoned: bool | None = None
    """Whether the dates name a time zone; None for numbers."""
    day_first_assumed: bool = False


class TimeColumn:
    """Takes the times batch by batch. Their unit, and the order of day and month, show only at the end."""

    def __init__(self) -> None:
        self._numbers: list[NDArray[np.float64]] = []
        self._readings: dict[tuple[str, ...], list[Counts]] = {_DAY_FIRST: [], _MONTH_FIRST: []}
        self._numeric: bool | None = None
        self._zoned: bool | None = None

    def add(self, cells: pa.Array) -> None:
        """A BadCell counts rows from the start of these cells."""
        require(cells.is_valid(), _NOT_A_TIME)
        if pa.types.is_timestamp(cells.type):
            self._zoned = cells.type.tz is not None
            for reading in self._readings.values():
                reading.append(np.asarray(cells.cast(pa.timestamp("ns", cells.type.tz)).cast(pa.int64())))
            return
        if self._numeric is None:
            first = _ungrouped(cells[:1]) if cells.type == pa.string() else cells
            self._numeric = bool(re.fullmatch(rf"-?{_NUMBER}", str(first[0].as_py()), re.ASCII))
        if self._numeric:
            previous = self._numbers[-1][-1] if self._numbers else -np.inf
            self._numbers.append(_numeric_times(cells, previous))
        elif (times := self._iso_times(cells := cells.cast(pa.string()))) is not None:
            for reading in self._readings.values():
                reading.append(times)
        else:
            self._add_spelled(cells)

    def clock(self, stated: TimeUnit | None, usual: TimeUnit) -> Clock:
        """A BadCell counts rows from the start of the column."""
        if self._numeric:
            numbers = np.concatenate(self._numbers)
            self._numbers.clear()
            unit = stated or _unit_by_size(numbers, usual)
            earliest_ns = round(float(numbers.min()) * (1e6 / PER_SECOND[unit or usual])) * 1000
            return Clock(_in_nanoseconds(numbers, unit or usual), None if unit else usual, earliest_ns)
        first, *others = self._readings.values()
        at_ns = np.concatenate(first)
        self._readings.clear()
        day_first_assumed = False
        # Only the gaps matter, so an ambiguous date is harmless until the trace passes midnight.
        if others and any(mine is not theirs for mine, theirs in zip(first, others[0], strict=True)):
            apart = np.concatenate(others[0]) - at_ns
            if apart.min() != apart.max():
                cause = "could have the day or the month first; write dates as 2023-11-16"
                raise BadCell(int(np.argmax(apart != 0)), cause)
            day_first_assumed = bool(apart[0])
        earliest_ns = int(at_ns.min())
        at_ns -= earliest_ns
        return Clock(at_ns, None, earliest_ns, self._zoned, day_first_assumed)

    def _iso_times(self, cells: pa.Array) -> Counts | None:
        if pc.min(pc.binary_length(cells)).as_py() < len("2023-11-16 18:17:03"):
            return None
        for zoned in (False, True) if self._zoned is None else (self._zoned,):
            with contextlib.suppress(pa.ArrowInvalid):
                kind = pa.timestamp("ns", "UTC" if zoned else None)
                # A cast that fails is slow, so one cell goes first.
                cells[:1].cast(kind)
                times = np.asarray(cells.cast(kind).cast(pa.int64()))
                self._zoned = zoned
                return times
        return None

    def _add_spelled(self, cells: pa.Array) -> None:
        parts = pc.extract_regex(cells, _DATE_AND_TIME)
        require(parts.is_valid(), _NOT_A_TIME)
        zoned = np.asarray(pc.not_equal(parts.field("zone"), ""))
        if self._zoned is None:
            self._zoned = bool(zoned[0])
        cause = "differs from the first row in naming a time zone; give all or none one"
        require(zoned == self._zoned, cause)
        clock = _time_of_day(parts)
        dates = parts.field("date").dictionary_encode()
        unread = 0
        for formats in list(self._readings):
            midnights = np.array([_midnight(date, formats) for date in dates.dictionary.to_pylist()])
            days = midnights[dates.indices]
            if np.isnan(days).any():
                unread = max(unread, int(np.isnan(days).argmax()))
                del self._readings[formats]
            else:
                self._readings[formats].append(days.astype(np.int64) * _NANOSECONDS + clock)
        if not self._readings:
            raise BadCell(unread, _NOT_A_TIME)


def _numeric_times(cells: pa.Array, previous: float) -> NDArray[np.float64]:
    try:
        cells[:1].cast(pa.float64())
        numbers = _numbers(cells)
    except pa.ArrowInvalid:
        cells = _ungrouped(cells)
        is_number = pc.match_substring_regex(cells, rf"^-?{_NUMBER}$")
        require(is_number, "is not a number, as the first row's time is")
        numbers = _numbers(pc.replace_substring(cells, ",", "."))
    require(np.abs(numbers) < 1e19, _NOT_A_TIME)
    if cells.type == pa.string() and not _in_order(previous, numbers):
        # After 999, a spreadsheet may write 1,000, which would pass for 1.
        grouped = _matching(cells, _MAYBE_GROUPED)
        if _in_order(previous, np.where(grouped, numbers * 1000, numbers)):
            require(~grouped, "seems to have a mark between its thousands; write times without one")
    return numbers


def _in_order(previous: float, numbers: NDArray[np.float64]) -> bool:
    return bool((np.diff(numbers, prepend=previous) >= 0).all())


def _unit_by_size(numbers: NDArray[np.float64], usual: TimeUnit) -> TimeUnit | None:
    """Time since 1970 shows its unit by its size: no date in seconds is as large as 1e11."""
    earliest = numbers.min()
    for unit in ("ns", "us", "ms"):
        if earliest >= PER_SECOND[unit] * 1e8:
            return unit
    if _UNIX_SECONDS[0] < earliest < _UNIX_SECONDS[1]:
        if usual != "s":
            raise BadCell(0, f"could be seconds since 1970 or a count of {usual}; set `time_unit`")
        return "s"
    like_days = _SPREADSHEET_DAYS[0] < earliest < _SPREADSHEET_DAYS[1] and numbers.max() - earliest < 31
    if like_days and usual == "s":
        advice = "format it as yyyy-mm-dd hh:mm:ss.000, or set `time_unit`"
        raise BadCell(0, f"could be seconds or a spreadsheet's days; {advice}")
    return None


def _in_nanoseconds(numbers: NDArray[np.float64], unit: TimeUnit) -> Counts:
    """Rounded to microseconds, which is all that a float keeps of a date. It overwrites `numbers`."""
    numbers -= numbers.min()
    numbers *= 1e6 / PER_SECOND[unit]
    require(numbers < 1e15, "is decades after the earliest row; give every time in the same unit")
    at_ns = np.round(numbers, out=numbers).astype(np.int64)
    at_ns *= 1000
    return at_ns


def _time_of_day(parts: pa.StructArray) -> Counts:
    """Nanoseconds since midnight, in UTC where the rows name a zone."""
    hour, minute, second = (_numbers(parts.field(name)) for name in ("hour", "minute", "second"))
    half = pc.utf8_lower(parts.field("half"))
    twelve_hour = np.asarray(pc.not_equal(half, ""))
    require(hour <= np.where(twelve_hour, 12, 23), _NOT_A_TIME)
    hour = np.where(twelve_hour, hour % 12 + 12 * np.asarray(pc.equal(half, "pm")), hour)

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


def _numbers(cells: pa.Array) -> NDArray[np.float64]:
    return np.asarray(cells.cast(pa.float64(), safe=False))


def _matching(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(cells, pattern).fill_null(False))


def require(holds: pa.Array | NDArray[np.bool_], cause: str) -> None:
    rows = np.asarray(holds)
    if not rows.all():
        raise BadCell(int(rows.argmin()), cause)
