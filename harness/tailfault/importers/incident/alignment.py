"""Lays sources on one clock: dated ones by their dates, and the others by what they saw or at the start."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, tzinfo

from tailfault.analysis.arrays import Span
from tailfault.errors import BadInput
from tailfault.importers.incident.episode import Episode
from tailfault.importers.incident.sources import Source

_LONGEST_GAP_S = 300.0
_ZONE_STEP_S, _WIDEST_ZONE_S = 1800, 26 * 3600
_AROUND_EVENTS_S = 5.0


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
        moved = None if source.number in shifts_s else _by_a_feature(source, known)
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
    """The time that was watched. A log of events may cover weeks, so it counts only by itself."""
    spans = [source.span for source in sources if source.watches]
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


def _by_a_feature(source: Source, known: Sequence[Source]) -> Source | None:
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


def _landmarks(source: Source) -> list[Episode]:
    """An episode that the record begins in has no start to go by."""
    found = [
        each
        for each in source.episodes()
        if each.kind in ("outage", "delay") and (each.start_s > source.span.start_s or not source.watches)
    ]
    return sorted(found, key=lambda each: -each.length_s)[:20]


def _are_alike(one: Episode, other: Episode) -> bool:
    as_long = abs(one.length_s - other.length_s) <= 0.2 * one.length_s + 2 * _leeway_s(one, other)
    return one.kind == other.kind and as_long and abs(one.size - other.size) <= 0.3 * one.size


def _leeway_s(*episodes: Episode) -> float:
    return 0.1 + sum(max(each.start_blur_s, each.end_blur_s) for each in episodes)
