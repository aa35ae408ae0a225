"""What tokens cost, in energy and in money.

Energy is spent while a token is made, so tokens count when they arrived, not when their request was due.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailfault.analysis.arrays import Floats, Span
from tailfault.analysis.conditions import History
from tailfault.analysis.explanations import Efficiency
from tailfault.analysis.measures import within_limits
from tailfault.analysis.readings import Readings, readings_of
from tailfault.analysis.subject import Subject
from tailfault.store.model import PriceInfo
from tailfault.store.run import Run

_CHUNK = 500_000
_LEAST_COVERED = 0.8
_INSTANT_S = 0.001


@dataclass(frozen=True)
class _Tokens:
    """Each request's, spread evenly from its first token to its last; a whole answer's, over its wait."""

    start_s: Floats
    end_s: Floats
    all: Floats
    good: Floats

    @classmethod
    def of(cls, subject: Subject, history: History) -> "_Tokens | None":
        traffic = subject.traffic
        count = traffic.column("output_tokens")
        some = count > 0
        if not some.any():
            return None
        count = count[some]
        good = count * within_limits(traffic, history.manifest.objectives)[some]

        def reached_s(column: str, fallback: str) -> Floats:
            ms = traffic.column(column)[some]
            unknown = np.isnan(ms)
            ms[unknown] = np.nan_to_num(traffic.column(fallback)[some][unknown])
            return traffic.due_s[some] + ms / 1000

        start_s = reached_s("ttft_ms", "lag_ms")
        return cls(
            start_s, np.fmax(reached_s("last_token_ms", "latency_ms"), start_s + _INSTANT_S), count, good
        )

    def within(self, spans: Floats, count: Floats) -> float:
        """The spans are in order and do not overlap."""
        edges_s = spans.ravel()
        # Time within the spans so far rises one for one inside a span, and stands still between two.
        inside_s = np.cumsum(np.column_stack((np.zeros(len(spans)), spans[:, 1] - spans[:, 0])))
        total = 0.0
        for first in range(0, len(count), _CHUNK):
            start_s, end_s, made = (
                each[first : first + _CHUNK] for each in (self.start_s, self.end_s, count)
            )
            overlap_s = np.interp(end_s, edges_s, inside_s) - np.interp(start_s, edges_s, inside_s)
            total += float((made * overlap_s / (end_s - start_s)).sum())
        return total


def efficiency(run: Run, subjects: Sequence[Subject], history: History) -> list[Efficiency]:
    """The whole run's, then each condition's."""
    meters, price = readings_of(run, ["power_watts"]), history.manifest.price
    if not (meters or price) or history.horizon_s <= 0:
        return []
    makers = [(subject, made) for subject in subjects if (made := _Tokens.of(subject, history))]
    if not makers:
        return []
    tokens = [each for _, each in makers]
    rows = [_row(None, np.array([Span(0.0, history.horizon_s)]), tokens, meters, price)]
    # A stream is good or bad as a whole, so one that crosses windows would lay one fault's harm on another.
    separable = not any(subject.crossing_ms for subject, _ in makers)
    refresh_s = max(map(_refresh_s, meters), default=0.0)
    for condition in () if history.is_steady else history.conditions:
        if spans := history.spans(condition, margin_s=0):
            is_fresh = refresh_s <= np.median([span.length_s for span in spans])
            usable = meters if is_fresh else []
            rows.append(_row(condition, np.array(spans), tokens, usable, price if separable else None))
    return rows


def _row(
    condition: str | None,
    spans: Floats,
    tokens: Sequence[_Tokens],
    meters: Sequence[Readings],
    price: PriceInfo | None,
) -> Efficiency:
    length_s, metered = _length_s(spans), _metered(spans, meters)
    watts = joules_per_token = None
    if meters and _length_s(metered) >= _LEAST_COVERED * length_s:
        joules = sum(float(np.nansum(meter.mean(metered) * meter.covered_s(metered))) for meter in meters)
        watts = joules / _length_s(metered)
        made = sum(each.within(metered, each.all) for each in tokens)
        joules_per_token = joules / made if made >= 1 else None
    good = sum(each.within(spans, each.good) for each in tokens)
    per_hour = _per_hour(price, watts)
    cost = per_hour * length_s / 3600 / good * 1e6 if per_hour is not None and good >= 1 else None
    return Efficiency(
        condition=condition,
        mean_watts=watts,
        output_tokens=round(sum(each.within(spans, each.all) for each in tokens)),
        good_tokens=round(good),
        joules_per_token=joules_per_token,
        cost_per_million_good_tokens=cost,
    )


def _per_hour(price: PriceInfo | None, watts: float | None) -> float | None:
    """None if any part of it is unknown, since the rest would pass for the whole."""
    if price is None or price.per_kwh is None:
        return price.per_hour if price else None
    return None if watts is None else (price.per_hour or 0.0) + price.per_kwh * watts / 1000


def _metered(spans: Floats, meters: Sequence[Readings]) -> Floats:
    """The parts of the spans that every meter covers."""
    gaps = [meter.gaps() for meter in meters]
    edges_s = np.unique(np.concatenate([spans, *gaps]).clip(spans[0, 0], spans[-1, 1]))
    pieces = np.column_stack((edges_s[:-1], edges_s[1:]))

    def inside(these: Floats) -> Floats:
        return np.asarray(np.searchsorted(these.ravel(), pieces.mean(axis=1), side="right") % 2, dtype=float)

    metered: Floats = pieces[inside(spans) > sum(map(inside, gaps))]
    return metered


def _length_s(spans: Floats) -> float:
    return float((spans[:, 1] - spans[:, 0]).sum())


def _refresh_s(meter: Readings) -> float:
    """How long a reading usually stands. An exporter that measures every 30 s repeats itself in between."""
    changed_s = meter.at_s[1:][np.diff(meter.values) != 0]
    return float(np.median(np.diff(changed_s))) if len(changed_s) > 1 else np.inf
