"""Dates, zones and the moment that a file's times count from.

Every reader of times builds on this: `time_column` for a table's, `log_lines` for those that begin a log's
lines, and `read_instant` for one on the command line.
"""

import contextlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo, available_timezones

from tailfault.units import TimeUnit

PER_SECOND: dict[TimeUnit, float] = {"ns": 1e9, "us": 1e6, "ms": 1e3, "s": 1.0}

_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST = ("%Y %m %d", "%d %m %Y", "%d %m %y", "%Y%m%d", *_NAMED_MONTHS)
_MONTH_FIRST = ("%Y %m %d", "%m %d %Y", "%m %d %y", "%Y%m%d", *_NAMED_MONTHS)
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.I)
_UTC_NAMES = ("Z", "UTC", "GMT")


@dataclass(frozen=True)
class TimeZero:
    """The moment at which a file's seconds are 0."""

    basis: Literal["utc", "local", "relative"]
    """`local` is a date that names no zone, and `relative` a count from an unsaid moment."""
    ns: int

    def later(self, seconds: float) -> "TimeZero":
        return TimeZero(self.basis, self.ns + round(seconds * 1e6) * 1000)

    def date(self) -> datetime | None:
        if self.basis == "relative":
            return None
        epoch = datetime(1970, 1, 1, tzinfo=UTC if self.basis == "utc" else None)
        return epoch + timedelta(microseconds=self.ns // 1000)

    def __str__(self) -> str:
        date = self.date()
        return date.isoformat(timespec="seconds") if date else f"{self.ns / 1e9:.10g} s"


class LocalTimes:
    """Places times that name no zone. In the hour that autumn repeats, their order tells which is meant."""

    def __init__(self, zone: tzinfo | None) -> None:
        self._zone = zone or UTC
        self._last_s = 0.0

    def since_1970(self, wall: datetime) -> float:
        first, second = (wall.replace(tzinfo=self._zone, fold=fold).timestamp() for fold in (0, 1))
        self._last_s = second if first < self._last_s - 60 and first < second else first
        return self._last_s


def read_day(written: str, day_first: bool) -> datetime | None:
    """The midnight at which a date begins. `day_first` decides one such as 01/02/2024."""
    words = " ".join(re.findall(r"\w+", _WEEKDAY.sub("", written)))
    for spelling in _DAY_FIRST if day_first else _MONTH_FIRST:
        with contextlib.suppress(ValueError):
            day = datetime.strptime(words, spelling)
            if 1900 <= day.year <= 2150:
                return day
    return None


def read_instant(written: str, zone: tzinfo | None) -> float | None:
    """Seconds since 1970, from that or from ISO 8601. `zone` is for a date that names none."""
    if re.fullmatch(r"\d{9,10}(\.\d+)?", written):
        return float(written)
    try:
        date = datetime.fromisoformat(re.sub(r" ?(?:UTC|GMT)$", "Z", written.upper()))
        return date.replace(tzinfo=date.tzinfo or zone or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def seconds_ahead(zone: str) -> int | None:
    """How far ahead of UTC the zone after a time is, such as Z, +02 or -05:30.

    None for other letters than UTC's, which say too little: IST and CST each stand for three zones.
    """
    if not zone.startswith(("+", "-")):
        return 0 if zone in _UTC_NAMES else None
    digits = zone[1:].replace(":", "")
    hours, minutes = (digits, "0") if len(digits) <= 2 else (digits[:-2], digits[-2:])
    return int(zone[0] + "1") * (int(hours) * 3600 + int(minutes) * 60)


def read_zone(written: str) -> tzinfo | None:
    """A zone as a user names one, in any letter case: UTC, +02:00, GMT-5 or Europe/Berlin."""
    if written.upper() in _UTC_NAMES:
        return UTC
    if offset := re.fullmatch(r"(?i)(?:UTC|GMT)?([-+](?:0?\d|1[0-4])(?::?[0-5]\d)?)", written):
        return timezone(timedelta(seconds=seconds_ahead(offset[1]) or 0))
    return next((ZoneInfo(name) for name in available_timezones() if name.lower() == written.lower()), None)
