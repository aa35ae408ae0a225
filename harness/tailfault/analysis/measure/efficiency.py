"""What tokens cost, in energy and in money.

Energy is spent while a token is made, so tokens count when they arrived, not when their request was due.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.telemetry import Readings, readings_of
from tailfault.analysis.measure.throughput import tokens_by, tokens_within, within_limits
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.findings import Efficiency
from tailfault.analysis.stats.arrays import Floats, Span
from tailfault.store.model import PriceInfo
from tailfault.store.run import Run

_LEAST_COVERED = 0.8


@dataclass(frozen=True)
class _Tokens:
    """How many had been made by each of `edges_s`, among which every span must begin and end."""

    edges_s: Floats
    all: Floats
    good: Floats

    def within(self, spans: Floats, so_far: Floats) -> float:
        return tokens_within(spans, self.edges_s, so_far)


def efficiency(run: Run, workloads: Sequence[MeasuredWorkload], schedule: PlayedSchedule) -> list[Efficiency]:
    """The whole run's, then each condition's."""
    meters, price = readings_of(run, ["power_watts"]), schedule.manifest.price
    if not (meters or price) or schedule.horizon_s <= 0:
        return []
    whole = np.array([Span(0.0, schedule.horizon_s)])
    conditions = {
        condition: np.array(spans)
        for condition in (() if schedule.is_steady else schedule.conditions)
        if (spans := schedule.spans(condition))
    }
    gaps = [meter.gaps().clip(0, schedule.horizon_s) for meter in meters]
    edges_s = np.unique(np.concatenate([whole, *conditions.values(), *gaps]))
    objectives = schedule.manifest.objectives
    made = [tokens_by(each.ledger, within_limits(each.traffic, objectives), edges_s) for each in workloads]
    makers = [(each, so_far) for each, so_far in zip(workloads, made, strict=True) if so_far is not None]
    if not makers:
        return []
    tokens = _Tokens(edges_s, *np.sum([so_far for _, so_far in makers], axis=0))
    rows = [_row(None, whole, tokens, meters, price)]
    # A stream is good or bad as a whole, so one that crosses windows would lay one fault's harm on another.
    separable = all(each.ledger.whole is None or each.ledger.whole.charges.fits for each, _ in makers)
    refresh_s = max(map(_refresh_s, meters), default=0.0)
    for condition, own in conditions.items():
        is_fresh = refresh_s <= np.median(np.diff(own))
        rows.append(_row(condition, own, tokens, meters if is_fresh else [], price if separable else None))
    return rows


def _row(
    condition: str | None,
    spans: Floats,
    tokens: _Tokens,
    meters: Sequence[Readings],
    price: PriceInfo | None,
) -> Efficiency:
    length_s, metered = _length_s(spans), _metered(spans, meters)
    watts = joules_per_token = None
    if meters and _length_s(metered) >= _LEAST_COVERED * length_s:
        joules = sum(float(np.nansum(meter.mean(metered) * meter.covered_s(metered))) for meter in meters)
        watts = joules / _length_s(metered)
        made = tokens.within(metered, tokens.all)
        joules_per_token = joules / made if made >= 1 else None
    good = tokens.within(spans, tokens.good)
    per_hour = _per_hour(price, watts)
    cost = per_hour * length_s / 3600 / good * 1e6 if per_hour is not None and good >= 1 else None
    return Efficiency(
        condition=condition,
        mean_watts=watts,
        output_tokens=round(tokens.within(spans, tokens.all)),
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
