"""Lays all sources on one clock, and picks the part of it that --from and --to name.

Dated sources go by their dates. The others go by an episode that they share with one, or else at the start.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, time, timedelta, tzinfo
from pathlib import Path

from tailfault import units
from tailfault.analysis.stats.arrays import Span
from tailfault.errors import BadInput
from tailfault.features.incident.episode import PathEpisode
from tailfault.features.incident.sources import Source
from tailfault.inputs.times import read_instant

_LONGEST_GAP_S = 300.0
_ZONE_STEP_S, _WIDEST_ZONE_S = 1800, 26 * 3600
_AROUND_EVENTS_S = 5.0
_SHORTEST_RUN_S = 1.0


def align(sources: Sequence[Source], shifts_s: Mapping[int, float]) -> list[Source]:
    """`shifts_s` is what the user asked to add, by a source's place. Raises BadInput."""
    placed = {
        number: replace(source, number=number, shift_s=shifts_s.get(number, 0.0))
        for number, source in enumerate(sources)
    }
    dated = [source for source in placed.values() if source.evidence.dated]
    _require_overlap(dated)
    known = dated or [next((each for each in placed.values() if each.number not in shifts_s), placed[0])]
    start_s = extent(known).start_s
    for source in [each for each in placed.values() if each not in known]:
        moved = None if source.number in shifts_s else _by_a_shared_episode(source, known)
        if moved is None:
            how = f"{source.shift_s:+g} s from" if source.shift_s else "at"
            moved = replace(
                source,
                shift_s=source.shift_s + start_s - source.evidence.start_s,
                placed=f"It has no dates, so it is laid {how} the start of the others; --shift moves it.",
            )
        placed[source.number] = moved
    return list(placed.values())


def extent(sources: Sequence[Source]) -> Span:
    """The time that the evidence covers. A log of events may cover weeks, so it counts only by itself."""
    spans = [source.span for source in sources if source.is_continuous]
    if not spans:
        spans = [each.span for source in sources for each in source.episodes()] or [sources[0].span]
        spans = [Span(start_s - _AROUND_EVENTS_S, end_s + _AROUND_EVENTS_S) for start_s, end_s in spans]
    return Span(min(span.start_s for span in spans), max(span.end_s for span in spans))


def moment(at_s: float, zone: tzinfo | None = None) -> str:
    try:
        return datetime.fromtimestamp(at_s, zone or UTC).isoformat(" ", timespec="milliseconds")
    except (OverflowError, ValueError, OSError):
        return f"{at_s:.0f} s after 1970"


def _require_overlap(dated: Sequence[Source]) -> None:
    ordered = sorted(dated, key=lambda source: source.span)
    for place, late in enumerate(ordered[1:], start=1):
        early = max(ordered[:place], key=lambda source: source.span.end_s)
        if late.span.start_s - early.span.end_s <= _LONGEST_GAP_S:
            continue
        apart_s = (sum(late.span) - sum(early.span)) / 2
        hours = max(round(apart_s / _ZONE_STEP_S), 1) * _ZONE_STEP_S / 3600
        if apart_s > _WIDEST_ZONE_S:
            advice = "If a file names no year, give --year; else import them one by one"
        elif apart_s < _ZONE_STEP_S / 2:
            advice = f"If a clock was wrong, give --shift {early.name}=+{apart_s:.0f}s"
        else:
            offset = f"{int(hours):02}:{int(hours % 1 * 60):02}"
            advice = (
                f"They are about {hours:g} h apart. If {late.name} is in local time, give --zone "
                f"+{offset}; if {early.name} is, --zone -{offset}; or move one with "
                f"--shift {early.name}=+{hours:g}h"
            )
        raise BadInput(
            f"{early.name} ends at {moment(early.span.end_s)} and {late.name} begins at "
            f"{moment(late.span.start_s)}, so they do not overlap. {advice}"
        )


def _by_a_shared_episode(source: Source, known: Sequence[Source]) -> Source | None:
    """Only if the episodes that both saw agree on one shift, better than on any other."""
    mine = _landmarks(source)
    for other in known:
        pairs = [(one, its) for one in mine for its in _landmarks(other) if _are_alike(one, its)]
        shifts = [(its.start_s - one.start_s, _leeway_s(one, its)) for one, its in pairs]
        votes = [
            sum(abs(shift_s - each_s) <= leeway_s for each_s, _ in shifts) for shift_s, leeway_s in shifts
        ]
        if not votes or votes.count(max(votes)) > max(votes):
            continue
        one, its = pairs[votes.index(max(votes))]
        return replace(
            source,
            shift_s=its.start_s - one.start_s,
            placed=f"It has no dates, so it is laid where its {one.kind} meets the one in {other.name}.",
        )
    return None


def _landmarks(source: Source) -> list[PathEpisode]:
    """An episode that the record begins in has no start to go by."""
    found = [
        each
        for each in source.episodes()
        if each.kind in ("outage", "delay")
        and (each.start_s > source.span.start_s or not source.is_continuous)
    ]
    return sorted(found, key=lambda each: -each.length_s)[:20]


def _are_alike(one: PathEpisode, other: PathEpisode) -> bool:
    as_long = abs(one.length_s - other.length_s) <= 0.2 * one.length_s + 2 * _leeway_s(one, other)
    return one.kind == other.kind and as_long and abs(one.size - other.size) <= 0.3 * one.size


def _leeway_s(*episodes: PathEpisode) -> float:
    return 0.1 + sum(max(each.start_blur_s, each.end_blur_s) for each in episodes)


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


def _instant(written: str, option: str, whole: Span, dated: bool, zone: tzinfo | None) -> float:
    at_s = read_instant(written, zone)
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
