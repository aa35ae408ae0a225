"""The answer to a Prometheus range query, saved in a file or fresh from a server."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailfault.analysis.stats.arrays import Floats
from tailfault.errors import BadInput
from tailfault.features.incident.evidence import (
    FileEvidence,
    Hints,
    MeasuredSeries,
    require_few_readings,
    require_few_series,
)
from tailfault.features.incident.readers import quantities
from tailfault.inputs.files import InputFile

_OPENING = re.compile(
    r'\{"status":"(?:success|error)","(?:data":\{|errorType"|error"|isPartial")|\{"resultType"|\{"data":\{"result'
    r'|\[\{"metric":\{'
)
_LATEST_S = 1e10


@dataclass(frozen=True, eq=False)
class RawSeries:
    """One series, before its meaning is known."""

    labels: dict[str, str]
    points: Floats
    """A row for each time and value."""


def looks_like_prometheus(top: Sequence[str]) -> bool:
    return bool(_OPENING.match("".join("".join(text[:500] for text in top[:20]).split())))


def read_prometheus_file(file: InputFile, hints: Hints) -> FileEvidence:
    text = bytearray()
    for piece in file.pieces():
        text += piece.text
    answered, notes = parse_answer(bytes(text), str(file.path))
    return evidence_from(answered, hints, file.path.name, notes)


def parse_answer(text: bytes, place: str) -> tuple[list[RawSeries], list[str]]:
    """Its series and notes. `promtool query range -o json` prints the bare list, which is read too."""
    try:
        answer = json.loads(text)
    except (ValueError, RecursionError) as error:
        line = f":{error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise BadInput(f"{place}{line}: this is not one whole JSON answer; it may be cut short") from error
    notes = []
    try:
        if isinstance(answer, dict):
            if answer.get("status") == "error":
                raise BadInput(f"{place}: this is Prometheus' report of an error, with no data; query again")
            if answer.get("warnings") or answer.get("isPartial"):
                notes.append("The server warned of this answer, so it may be incomplete.")
            answer = answer.get("data", answer)
            if answer["resultType"] != "matrix":
                raise BadInput(f"{place}: this answers an instant query; ask /api/v1/query_range instead")
            answer = answer["result"]
        require_few_series(len(answer), place)
        return [_answered(each, place) for each in answer], notes
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        shape = 'each series needs "metric", and "values" as pairs of a time in seconds and a number'
        raise BadInput(f"{place}: this is not the answer to a range query; {shape}") from error


def _answered(result: Any, place: str) -> RawSeries:
    if "histograms" in result:
        raise BadInput(f"{place}: this holds whole histograms; query histogram_quantile() of them")
    points = np.array([(float(at_s), float(value)) for at_s, value in result["values"]]).reshape(-1, 2)
    if not ((points[:, 0] >= 0) & (points[:, 0] < _LATEST_S)).all():
        raise ValueError
    return RawSeries({name: str(value) for name, value in result["metric"].items()}, points)


def evidence_from(
    answered: Sequence[RawSeries], hints: Hints, place: str, notes: Sequence[str], query: str = ""
) -> FileEvidence:
    require_few_series(len(answered), place)
    require_few_readings(sum(len(each.points) for each in answered), place)
    notes = list(notes)
    # The blackbox exporter times three phases of a ping, and only one is the round trip.
    wanted = [each for each in answered if each.labels.get("phase") not in ("setup", "resolve")] or answered
    if len(wanted) < len(answered):
        notes.append("The probes' setup and resolve phases are left out.")
    are_several = len(wanted) > 1
    series = [
        _series(each, hints, f"{place}: series {number}", query, f"series {number}" if are_several else "")
        for number, each in enumerate(wanted, 1)
    ]
    timed = (each for each, read in zip(wanted, series, strict=True) if read.quantity == "rtt_ms")
    notes += quantities.path_notes([each.labels.get("__name__", query) for each in timed])
    if unknown := sum(len(each.points) for each in wanted) - sum(len(each.at_s) for each in series):
        notes.append(f"Left out as no reading: {unknown:,} of its points (NaN, infinite, or a time of 0).")
    return quantities.evidence_of(place, "a Prometheus range query", True, series, notes)


def _series(answered: RawSeries, hints: Hints, what: str, query: str, position: str) -> MeasuredSeries:
    name = answered.labels.get("__name__", "")
    meaning = quantities.meaning_of(name) if name else quantities.meaning_of_query(query)
    if meaning is None:
        raise BadInput(f"{what} is a counter or the like, and no round trip, loss or rate; query its rate()")
    unit = quantities.unit_for(meaning, hints, what)
    at_s, numbers = answered.points.T
    values = np.where(np.isfinite(numbers), np.clip(numbers, -1e18, 1e18), np.nan) * unit.factor
    if unit.quantity == "rtt_ms":
        # Exporters write 0 for a probe that failed.
        values[values == 0] = np.nan
    if (wrong := quantities.first_impossible(unit.quantity, values)) is not None:
        noun = quantities.NOUNS[unit.quantity]
        raise BadInput(
            f"{what} has {numbers[wrong]:g} at {at_s[wrong]:.0f}, which cannot be a {noun}; see --unit"
        )
    label = quantities.label_of(name, unit.quantity, position) if position else ""
    values = 1 - np.minimum(values, 1) if meaning.of_success else values
    return quantities.series_of(unit.quantity, at_s, values, label)
