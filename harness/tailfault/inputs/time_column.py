"""Turns a table's column of times into nanoseconds, whether they are numbers or dates in any spelling."""

import contextlib
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailfault.errors import BadInput
from tailfault.inputs.cells import BadCell, Floats, Integers, require
from tailfault.inputs.columns import unit_in_name
from tailfault.inputs.numbers import NOT_A_TIME, as_floats, is_a_number, read_numeric_times
from tailfault.inputs.times import PER_SECOND, TimeZero, read_day, seconds_ahead
from tailfault.units import TimeUnit

_NANOSECONDS = 10**9
_DATE_AND_TIME = (
    r"^(?P<date>.+?)(?:T|,? +|_|:| at )(?P<hour>\d{1,2}):(?P<minute>[0-5]\d):(?P<second>[0-5]\d|60)"
    r"(?:[.,](?P<fraction>\d{1,9})\d*)?[\s\x{202f}]*(?P<half>[AaPp][Mm])?"
    r"\s*(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?$"
)
_SPREADSHEET_DAYS = (40_000, 55_000)  # the years 2009 to 2050
_UNIX_SECONDS = (1e9, 4e9)  # the years 2001 to 2096
_EARLIEST_DATE_NS, _LATEST_DATE_NS = 10**17, 2**63  # the years 1973 and 2262


class ColumnTimes(NamedTuple):
    """A column's times, and what places them beside another file's."""

    at_ns: Integers
    """Since the earliest row."""
    assumed_unit: TimeUnit | None = None
    """Set when the times are numbers whose unit nothing showed."""
    earliest_ns: int = 0
    """The earliest row's own time: since 1970, or since whatever its numbers count from."""
    zoned: bool | None = None
    """Whether the dates name a time zone; None for numbers."""
    day_first_assumed: bool = False

    @property
    def zero(self) -> TimeZero:
        """The moment of the earliest row."""
        if self.zoned is not None:
            return TimeZero("utc" if self.zoned else "local", self.earliest_ns)
        is_date = _EARLIEST_DATE_NS <= self.earliest_ns < _LATEST_DATE_NS
        return TimeZero("utc" if is_date else "relative", self.earliest_ns)

    @property
    def lead_ns(self) -> int:
        """The earliest row's time as written, if it is a plain number. Dates count from the earliest row."""
        return self.earliest_ns if self.zoned is None and self.earliest_ns < _EARLIEST_DATE_NS else 0

    def date_notes(self, path: Path) -> list[str]:
        if not self.day_first_assumed:
            return []
        return [f"The dates in {path.name} are read with the day before the month."]


class TimeColumn:
    """Takes the times batch by batch. Their unit, and the order of day and month, show only at the end."""

    def __init__(self) -> None:
        self._numbers: list[Floats] = []
        self._readings: dict[bool, list[Integers]] = {True: [], False: []}
        """The dates so far, by whether the day comes first. An order is dropped once a date rules it out."""
        self._numeric: bool | None = None
        self._zoned: bool | None = None

    def add(self, cells: pa.Array) -> None:
        """A BadCell counts rows from the start of these cells."""
        require(cells.is_valid(), NOT_A_TIME)
        if pa.types.is_timestamp(cells.type):
            self._zoned = cells.type.tz is not None
            for reading in self._readings.values():
                reading.append(np.asarray(cells.cast(pa.timestamp("ns", cells.type.tz)).cast(pa.int64())))
            return
        if self._numeric is None:
            self._numeric = is_a_number(cells[:1])
        if self._numeric:
            previous = self._numbers[-1][-1] if self._numbers else -np.inf
            self._numbers.append(read_numeric_times(cells, previous))
        elif (times := self._iso_times(cells := cells.cast(pa.string()))) is not None:
            for reading in self._readings.values():
                reading.append(times)
        else:
            self._add_spelled(cells)

    def finish_by_name(self, path: Path, name: str) -> ColumnTimes:
        """For a file in which only the column's name can state a unit. Raises BadInput."""
        try:
            return self.finish(unit_in_name(name), "s", f"call the column {name}_s")
        except BadCell as bad:
            raise BadInput(f"{path}: a time under {name} {bad.cause}") from bad

    def finish(self, stated: TimeUnit | None, usual: TimeUnit = "s", how_to_state: str = "") -> ColumnTimes:
        """`how_to_state` is the advice where the unit of numbers is neither `stated` nor plain to see.

        A BadCell counts rows from the start of the column.
        """
        if self._numeric:
            numbers = np.concatenate(self._numbers)
            self._numbers.clear()
            unit = stated or _unit_by_size(numbers, usual, how_to_state)
            earliest_ns = round(float(numbers.min()) * (1e6 / PER_SECOND[unit or usual])) * 1000
            return ColumnTimes(_in_nanoseconds(numbers, unit or usual), None if unit else usual, earliest_ns)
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
        return ColumnTimes(at_ns, None, earliest_ns, self._zoned, day_first_assumed)

    def _iso_times(self, cells: pa.Array) -> Integers | None:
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
        require(parts.is_valid(), NOT_A_TIME)
        zoned = np.asarray(pc.not_equal(parts.field("zone"), ""))
        if self._zoned is None:
            self._zoned = bool(zoned[0])
        cause = "differs from the first row in naming a time zone; give all or none one"
        require(zoned == self._zoned, cause)
        time_of_day_ns = _time_of_day(parts)
        dates = parts.field("date").dictionary_encode()
        unread = 0
        for day_first in list(self._readings):
            midnights = np.array([_midnight_s(date, day_first) for date in dates.dictionary.to_pylist()])
            days = midnights[dates.indices]
            if np.isnan(days).any():
                unread = max(unread, int(np.isnan(days).argmax()))
                del self._readings[day_first]
            else:
                self._readings[day_first].append(days.astype(np.int64) * _NANOSECONDS + time_of_day_ns)
        if not self._readings:
            raise BadCell(unread, NOT_A_TIME)


def _unit_by_size(numbers: Floats, usual: TimeUnit, how_to_state: str) -> TimeUnit | None:
    """Time since 1970 shows its unit by its size: no date in seconds is as large as 1e11."""
    earliest = numbers.min()
    for unit in ("ns", "us", "ms"):
        if earliest >= PER_SECOND[unit] * 1e8:
            return unit
    if _UNIX_SECONDS[0] < earliest < _UNIX_SECONDS[1]:
        if usual != "s":
            raise BadCell(0, f"could be seconds since 1970 or a count of {usual}; {how_to_state}")
        return "s"
    like_days = _SPREADSHEET_DAYS[0] < earliest < _SPREADSHEET_DAYS[1] and numbers.max() - earliest < 31
    if like_days and usual == "s":
        advice = f"format it as yyyy-mm-dd hh:mm:ss.000, or {how_to_state}"
        raise BadCell(0, f"could be seconds or a spreadsheet's days; {advice}")
    return None


def _in_nanoseconds(numbers: Floats, unit: TimeUnit) -> Integers:
    """Rounded to microseconds, which is all that a float keeps of a date. It overwrites `numbers`."""
    numbers -= numbers.min()
    numbers *= 1e6 / PER_SECOND[unit]
    require(numbers < 1e15, "is decades after the earliest row; give every time in the same unit")
    at_ns = np.round(numbers, out=numbers).astype(np.int64)
    at_ns *= 1000
    return at_ns


def _time_of_day(parts: pa.StructArray) -> Integers:
    """Nanoseconds since midnight, in UTC where the rows name a zone."""
    hour, minute, second = (as_floats(parts.field(name)) for name in ("hour", "minute", "second"))
    half = pc.utf8_lower(parts.field("half"))
    twelve_hour = np.asarray(pc.not_equal(half, ""))
    require(hour <= np.where(twelve_hour, 12, 23), NOT_A_TIME)
    hour = np.where(twelve_hour, hour % 12 + 12 * np.asarray(pc.equal(half, "pm")), hour)

    zones = parts.field("zone").dictionary_encode()
    ahead = np.array([seconds_ahead(zone) or 0 for zone in zones.dictionary.to_pylist()])[zones.indices]

    seconds: Integers = (hour * 3600 + minute * 60 + second - ahead).astype(np.int64)
    return seconds * _NANOSECONDS + as_floats(pc.utf8_rpad(parts.field("fraction"), 9, "0")).astype(np.int64)


def _midnight_s(date: str, day_first: bool) -> float:
    """Since 1970, or NaN."""
    day = read_day(date, day_first)
    return (day - datetime(1970, 1, 1)).total_seconds() if day else np.nan
