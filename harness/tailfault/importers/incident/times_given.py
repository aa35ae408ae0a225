"""Zones, shifts and the ends of a range, as people type them. Each raises BadInput, naming its option."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from tailfault import units
from tailfault.analysis.arrays import Span
from tailfault.errors import BadInput
from tailfault.importers.incident.alignment import moment

_SHORTEST_RUN_S = 1.0


def read_zone(written: str) -> tzinfo:
    if written.upper() in ("UTC", "Z", "GMT"):
        return UTC
    if offset := re.fullmatch(r"(?i)(?:UTC|GMT)?([-+])(0?\d|1[0-4])(?::?([0-5]\d))?", written):
        ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(-ahead if offset[1] == "-" else ahead)
    for name in available_timezones():
        if name.lower() == written.lower():
            return ZoneInfo(name)
    raise BadInput(f'--zone: "{written}" is not a zone; write one such as Europe/Berlin, UTC or +02:00')


def read_shifts(written: Sequence[str], files: Sequence[str]) -> dict[int, float]:
    """Seconds by a file's place. A file goes by its path or its name."""
    shifts_s = {}
    for each in written:
        name, _, amount = each.rpartition("=")
        places = [place for place, file in enumerate(files) if Path(file) == Path(name)]
        places = places or [place for place, file in enumerate(files) if Path(file).name == name]
        if len(places) != 1:
            raise BadInput(f'--shift: "{each}" must name one of the files, as in {Path(files[0]).name}=-1.5s')
        shifts_s[places[0]] = _signed_s(amount, "--shift")
    return shifts_s


def read_range(first: str | None, last: str | None, whole: Span, dated: bool, zone: tzinfo | None) -> Span:
    start_s = whole.start_s if first is None else _instant(first, "--from", whole, dated, zone)
    end_s = whole.end_s if last is None else _instant(last, "--to", whole, dated, zone)
    span = Span(max(start_s, whole.start_s), min(end_s, whole.end_s))
    if first is None and last is None:
        return Span(span.start_s, max(span.end_s + 0.001, span.start_s + _SHORTEST_RUN_S))
    if span.length_s < _SHORTEST_RUN_S:
        begins = f" from {moment(whole.start_s, zone)}" if dated else ""
        raise BadInput(
            f"--from and --to leave less than a second of the evidence, "
            f"which covers {whole.length_s:,.1f} s{begins}"
        )
    return span


def read_date(written: str, zone: tzinfo | None) -> float | None:
    """ISO 8601, or seconds since 1970."""
    if re.fullmatch(r"\d{9,10}(\.\d+)?", written):
        return float(written)
    try:
        date = datetime.fromisoformat(re.sub(r" ?(?:UTC|GMT)$", "Z", written.upper()))
        return date.replace(tzinfo=date.tzinfo or zone or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def _instant(written: str, option: str, whole: Span, dated: bool, zone: tzinfo | None) -> float:
    at_s = read_date(written, zone)
    clock = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", written)
    if at_s is None and not clock:
        after_s = _signed_s(written, option, " after the start, a time such as 14:05, or an ISO 8601 date")
        return (whole.end_s if written.startswith("-") else whole.start_s) + after_s
    if not dated:
        raise BadInput(
            f'{option}: the evidence has no dates, so "{written}" is nowhere in it; write 90s or such'
        )
    if clock:
        day = datetime.fromtimestamp(whole.start_s, zone or UTC).date()
        days = (
            datetime.combine(day + timedelta(later), time(int(clock[1]), int(clock[2])), zone or UTC)
            for later in (0, 1)
        )
        instants_s = [each.timestamp() + float(clock[3] or 0) for each in days]
        return min(instants_s, key=lambda each_s: max(whole.start_s - each_s, each_s - whole.end_s, 0))
    return at_s or 0.0


def _signed_s(written: str, option: str, other_forms: str = "") -> float:
    try:
        seconds = units.DURATION.parse(written.removeprefix("-"))
    except ValueError as error:
        raise BadInput(f'{option}: "{written}" is not a duration such as 90s{other_forms}') from error
    if seconds > 1e10:
        raise BadInput(f'{option}: "{written}" is too long')
    return -seconds if written.startswith("-") else seconds
