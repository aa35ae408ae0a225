"""A log's lines, and the time that begins each, as ping, `ts`, `date`, `ip`, syslog and switches write it."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path
from typing import Literal, NamedTuple

from tailfault.errors import BadInput
from tailfault.inputs.files import InputFile, as_typed
from tailfault.inputs.times import LocalTimes, seconds_ahead

LINE_CHARACTERS = 1_000
"""No pattern sees more of a log's line than this, which bounds the time that one can take."""

Basis = Literal["date", "time of day", "count of seconds"]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>(?i:{'|'.join(_MONTHS)}))[a-z]{{0,6}}"
_YEAR = r"(?:19|20)\d\d"
_TIME = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d):(?P<second>\d\d)(?P<fraction>[.,]\d{1,9})?(?:\s(?P<half>[AP]M))?"
    r"(?: ?(?P<zone>Z\b|[-+]\d\d(?::?\d\d)?\b|(?:UTC|[A-Z]{2,4}T|MSK)\b(?![-.])))?"
)
# Syslog's priority and version, a switch's line number and its mark of an unset clock, and a weekday.
_LEAD = (
    r"\s{0,9}(?:<\d{1,3}>(?:1 )?)?(?:\d{1,9}: )?(?:Timestamp: )?[\[*.]?"
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
)
_SPELLINGS = tuple(
    re.compile(_LEAD + spelling + r"\]?")
    for spelling in (
        r" {0,9}(?P<seconds>\d{1,10}\.\d{1,9}|\d{10})(?=[\]\s:]|$)",
        rf"(?P<year>{_YEAR})[-/](?P<month>\d\d)[-/](?P<day>\d\d)[T _]{_TIME}",
        rf"(?:(?P<year>{_YEAR}) )?{_MONTH} {{1,2}}(?P<day>\d\d?),? (?:(?P<middle_year>{_YEAR}) )?{_TIME}"
        rf"(?: (?P<last_year>{_YEAR})\b)?(?: (?P<microseconds>\d{{1,6}}) usec)?",
        rf" ?(?P<day>\d\d?) {_MONTH} (?:(?P<year>{_YEAR}) )?{_TIME}(?: (?P<last_year>{_YEAR})\b)?",
        _TIME,
    )
)
_DAY_S = 86_400
_EARLIEST_DATE_S = 1e9


class Stamp(NamedTuple):
    at_s: float
    whole_seconds: bool
    rest: str
    """The line after it."""


def numbered_lines(file: InputFile) -> Iterator[tuple[int, str]]:
    """Each line that is not empty, cut to `LINE_CHARACTERS`."""
    for piece in file.pieces():
        for line, text in enumerate(as_typed(piece.text.decode()).split("\n"), piece.first_line):
            if text:
                yield line, text[:LINE_CHARACTERS]


def _opening_stamp(text: str) -> re.Match[str] | None:
    return next(filter(None, (spelling.match(text) for spelling in _SPELLINGS)), None)


def after_stamp(text: str) -> str | None:
    found = _opening_stamp(text)
    return text[found.end() :] if found else None


def zone_notes(zone: tzinfo | None) -> list[str]:
    """For a file whose times name no zone, given the one that the user named."""
    if zone:
        return []
    return ["Its times give no offset from UTC, so they are taken as UTC; --zone names another zone."]


class Stamps:
    """Reads one file's stamps in order, since a year or a day that they leave out follows from the last."""

    def __init__(self, path: Path, zone: tzinfo | None, year: int | None) -> None:
        """`zone` and `year` are for stamps that name none."""
        self.basis: Basis | None = None
        self._path, self._zone = path, zone
        self._notes: dict[str, None] = {}
        self._local = LocalTimes(zone)
        self._last_s: float | None = None
        self._year, self._month = year, 0

    @property
    def notes(self) -> list[str]:
        return list(self._notes)

    def read(self, text: str, line: int) -> Stamp | None:
        found = _opening_stamp(text)
        if found is None:
            return None
        parts = {name: part for name, part in found.groupdict().items() if part}
        try:
            basis, at_s = self._moment(parts)
        except (ValueError, OverflowError) as error:
            cause = "is not a time that exists" + (f" in {self._year}; see --year" if self._year else "")
            raise BadInput(f'{self._path}:{line}: "{found[0].strip()}" {cause}') from error
        if self.basis not in (None, basis):
            raise BadInput(
                f"{self._path}:{line}: this line's time is a {basis} and an earlier one's is a {self.basis}; "
                "put them in separate files"
            )
        self.basis, self._last_s = basis, at_s
        fine = "fraction" in parts or "microseconds" in parts or "." in parts.get("seconds", "")
        return Stamp(at_s, not fine, text[found.end() :])

    def _moment(self, parts: dict[str, str]) -> tuple[Basis, float]:
        if "seconds" in parts:
            seconds = float(parts["seconds"])
            return "date" if seconds >= _EARLIEST_DATE_S else "count of seconds", seconds
        hour, minute, second = (int(parts[name]) for name in ("hour", "minute", "second"))
        if "half" in parts:
            hour = hour % 12 + 12 * (parts["half"] == "PM")
        if hour > 23 or minute > 59 or second > 60:
            raise ValueError
        seconds = hour * 3600 + minute * 60 + second + int(parts.get("microseconds", 0)) / 1e6
        seconds += float(parts.get("fraction", "0").replace(",", "."))
        if "day" not in parts:
            # A step back of over an hour is midnight, and a smaller one is lines out of order.
            days = 0 if self._last_s is None else -((seconds - self._last_s + 3_700) // _DAY_S)
            return "time of day", seconds + days * _DAY_S
        name, day = parts["month"].lower(), int(parts["day"])
        month = _MONTHS.index(name) + 1 if name in _MONTHS else int(name)
        year = parts.get("year") or parts.get("middle_year") or parts.get("last_year")
        midnight = datetime(int(year) if year else self._unsaid_year(month, day), month, day)
        wall = midnight + timedelta(seconds=seconds)
        if (ahead_s := seconds_ahead(parts.get("zone", ""))) is not None:
            return "date", wall.replace(tzinfo=timezone(timedelta(seconds=ahead_s))).timestamp()
        self._notes |= dict.fromkeys(zone_notes(self._zone))
        return "date", self._local.since_1970(wall)

    def _unsaid_year(self, month: int, day: int) -> int:
        if self._year is None:
            latest = datetime.fromtimestamp(self._path.stat().st_mtime + _DAY_S, UTC)
            self._year = latest.year - ((month, day) > (latest.month, latest.day))
            note = f"Its dates have no year; {self._year} is taken from the file's own date. See --year."
            self._notes[note] = None
        elif month < self._month - 1:
            self._year += 1
        elif (self._month, month) == (1, 12):
            self._year -= 1
        self._month = month
        return self._year
