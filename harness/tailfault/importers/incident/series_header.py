"""Finds the header of a CSV series, and tells such a file from a log of requests."""

import csv
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tailfault.importers.incident.evidence import Hints
from tailfault.importers.incident.readings import OF_A_PATH, meaning_of
from tailfault.importers.log_columns import PLAIN, kind_of
from tailfault.workloads.trace_columns import ANY_UNIT, plain_name

_TITLE_LINES = 50
_TIME = re.compile(
    r"(?:unix|epoch|local|utc|sample)?(?:time(?:stamp)?|date(?:time)?|ts|t|at|epoch|unix|elapsed|seconds)"
    rf"(?:utc|local|iso|unix|epoch)?(?:in)?(?:{ANY_UNIT})?"
)
_SEQUENCE = re.compile(r"(?:icmp)?seq(?:uence)?(?:no|num|number)?")
_SERIES = re.compile(r"series|metric|host|target|instance")
_OF_REQUESTS = ("ok", "outcome", "failed", "status", "error", "timeout", "workload", "ttft")
_LISTS_PACKETS = {"Source", "Destination", "Protocol"}
_FORMATTED = re.compile(r"\d (?:[m\u00b5\u03bcn]?s|[kKMG]?i?[bB]/s)\b")


@dataclass(frozen=True)
class Header:
    """Columns are given by their positions."""

    line: int
    delimiter: str
    names: list[str]
    time: int
    values: tuple[int, ...]
    sequence: int | None = None
    series: int | None = None
    day: int | None = None
    """Where the date has a column of its own, beside the time of day."""


def find_header(top: Sequence[str], hints: Hints) -> Header | None:
    found = (
        _header(line, text, delimiter)
        for (line, text), delimiter in itertools.product(enumerate(top[:_TITLE_LINES], 1), ",;\t|")
        if delimiter in text
    )
    header = next(filter(None, found), None)
    return header if header and _is_a_series(header, top, hints) else None


def _header(line: int, text: str, delimiter: str) -> Header | None:
    cells = next(csv.reader([text.lstrip("# ")], delimiter=delimiter, skipinitialspace=True))
    names = [cell.strip() for cell in cells]
    plain = [plain_name(name[:200]) for name in names]

    def position(pattern: re.Pattern[str]) -> int | None:
        return next((at for at, name in enumerate(plain) if pattern.fullmatch(name)), None)

    time, sequence, series = map(position, (_TIME, _SEQUENCE, _SERIES))
    day = None
    if "date" in plain and "time" in plain:
        day, time = plain.index("date"), plain.index("time")
    keys = [at for at in (time, sequence, series, day) if at is not None]
    values = tuple(at for at, name in enumerate(names) if name and at not in keys)
    if time is None or not values:
        return None
    return Header(line, delimiter, names[: max(*values, *keys) + 1], time, values, sequence, series, day)


def _is_a_series(header: Header, top: Sequence[str], hints: Hints) -> bool:
    """A time and a latency alone are requests, unless something shows that they are probes."""
    names = [header.names[at][:200] for at in header.values]
    roles = PLAIN.matches(names)
    meanings = filter(None, map(meaning_of, names))
    of_a_path = any(OF_A_PATH.search(name.lower()) for name in names) or any(
        meaning.quantity in ("loss", "bits_per_s") for meaning in meanings
    )
    if set(names) >= _LISTS_PACKETS:
        return False
    if any(kind_of(role) in _OF_REQUESTS for role in roles):
        return of_a_path and ("latency" not in roles or "rtt" in plain_name(roles["latency"][0]))
    if "end" in roles:
        return False
    from_grafana = header.series is not None and plain_name(header.names[header.series]) == "series"
    formatted = any(map(_FORMATTED.search, top[header.line : header.line + 20]))
    return of_a_path or from_grafana or formatted or bool(hints.quantity) or "latency" not in roles
