"""From one file's series and events to its episodes, on the file's own clock."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tailfault.analysis.stats.arrays import Flags, Floats
from tailfault.features.incident.change_points import (
    FittedLine,
    UsualLevel,
    dense,
    pieces,
    runs,
    unbroken,
    usual_level,
)
from tailfault.features.incident.episode import Kind, PathEpisode, ReplayRows
from tailfault.features.incident.evidence import MeasuredSeries, PathEvent
from tailfault.wording import counted, duration, percent

LEAST_DELAY_MS = 2.0
STEADY_LOSS = 0.02
"""Loss below this, all through a series, is the path's ordinary state."""

_SHORTEST_S = 0.5
_COARSE_S = 5.0
"""Readings this far apart are means, which seldom stray."""
_ALL_LOST = 0.95
_BURST_SHARES = (0.03, 0.06, 0.12, 0.25, 0.5, 0.8)
_RAMP_STAIRS = 50
_TOGETHER = 0.25
"""Replies come together if the time between them is under this share of that between their probes."""
_MANY_HELD = 5
_LONGEST_PAUSE_S = 10.0
"""While its own link is down, ping waits for up to this long to send the next probe."""
_LEAST_USUAL_MTU, _ETHERNET_MTU = 1280, 1500


@dataclass(frozen=True)
class Segmentation:
    episodes: tuple[PathEpisode, ...] = ()
    usual_ms: float | None = None
    """The round trip while nothing is wrong."""
    left_out: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _Readings:
    """Each stands for the time from halfway to its neighbours, but not for a gap in the record."""

    at_s: Floats
    values: Floats
    step_s: float

    @classmethod
    def of(cls, series: MeasuredSeries) -> "_Readings":
        gaps = np.diff(series.at_s)
        return cls(series.at_s, series.values, float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0)

    def only(self, keep: Flags) -> "_Readings":
        return replace(self, at_s=self.at_s[keep], values=self.values[keep])

    def episode(self, kind: Kind, rows: slice, size: float = 0.0, **more: Any) -> PathEpisode:
        longest_s = max(3 * self.step_s, _LONGEST_PAUSE_S if kind == "outage" else 0)
        before_s, after_s = (self._half_gap_s(edge, longest_s) for edge in (rows.start, rows.stop))
        start_s, end_s = float(self.at_s[rows.start]) - before_s, float(self.at_s[rows.stop - 1]) + after_s
        return PathEpisode(kind, start_s, end_s, size, start_blur_s=before_s, end_blur_s=after_s, **more)

    def recorded(self, rows: slice, **columns: Floats) -> PathEpisode:
        played = ReplayRows(
            self.at_s[rows] - self.step_s / 2, {name: each[rows] for name, each in columns.items()}
        )
        return replace(self.episode("recorded", rows), rows=played)

    def steady_loss(self, share: float) -> PathEpisode:
        everything = slice(0, len(self.values))
        return self.episode("loss", everything, share, is_throughout=True, remark="It is there throughout.")

    def raised(self, level: UsualLevel) -> list[slice]:
        usual = max(level.strays, 0.001 if self.step_s >= _COARSE_S else 0.02)
        found = dense(self.values > level.value + level.margin, usual, (0.9,))
        return [rows for rows in found if self.episode("delay", rows).length_s >= _SHORTEST_S]

    def _half_gap_s(self, edge: int, longest_s: float) -> float:
        gap_s = self.at_s[edge] - self.at_s[edge - 1] if 0 < edge < len(self.at_s) else self.step_s
        return float(gap_s if gap_s <= longest_s else self.step_s) / 2


def segment(series: MeasuredSeries, of_requests: bool = False) -> Segmentation:
    """Requests, unlike probes, also end together where a server answers them as a batch."""
    if not len(series.at_s):
        return Segmentation()
    readings = _Readings.of(series)
    if series.quantity == "bits_per_s":
        return Segmentation(tuple(_rate_dips(readings)))
    if series.quantity == "loss":
        if np.isin(series.values, (0, 1)).all():
            return _lost_probes(readings, series.values == 1)
        return Segmentation(tuple(_lost_shares(readings)))
    held = np.zeros(len(series.values), bool) if of_requests else _held(readings)
    lost = np.isinf(series.values) | held
    losses, delays = _lost_probes(readings, lost, held), _delays(readings.only(~lost))
    return Segmentation(losses.episodes + delays.episodes, delays.usual_ms, losses.left_out + delays.left_out)


def as_recorded(series: MeasuredSeries, with_loss: bool = True) -> PathEpisode:
    """All of a series, its usual level included. A lone lost probe is a share, not an outage."""
    readings, everything = _Readings.of(series), slice(0, len(series.at_s))
    if series.quantity == "bits_per_s":
        return readings.recorded(everything, rate_mbit=series.values / 1e6)
    if series.quantity == "loss":
        return readings.recorded(everything, loss=series.values)
    lost = np.isinf(series.values)
    answered = pd.Series(np.where(lost, np.nan, series.values)).ffill().bfill().fillna(0)
    columns: dict[str, Floats] = {"delay_ms": np.asarray(answered, dtype=np.float64)}
    if with_loss and lost.any():
        down = _marked(len(lost), _outages(readings, lost))
        columns["loss"] = np.ones(len(lost))
        columns["loss"][~down] = pd.Series(lost[~down]).rolling(21, center=True, min_periods=1).mean()
    return readings.recorded(everything, **columns)


def from_event(event: PathEvent, seen_in_traffic: bool) -> PathEpisode:
    """An end that was noticed late is put in the middle of the time in which it may have come."""
    in_whole_seconds = event.start_s % 1 == 0 and event.end_s % 1 == 0
    blur_s = 0.1 if seen_in_traffic else 0.5 if in_whole_seconds else 0.01
    unsure_s = min(event.end_known_s, event.end_s - event.start_s) / 2
    end_s = max(event.end_s - unsure_s, event.start_s + blur_s)
    episode = PathEpisode(
        "outage",
        event.start_s,
        end_s,
        start_blur_s=blur_s,
        end_blur_s=blur_s + unsure_s,
        indirect=seen_in_traffic,
    )
    if event.kind == "retransmissions":
        remark = "The share is of segments resent, which can be more than were lost."
        return replace(episode, kind="loss", size=min(event.share or 0.01, 0.5), remark=remark)
    if event.kind == "too_big":
        remark = "It may have lasted longer: a sender that has been told sends nothing too big again."
        end_s = max(event.end_s, event.start_s + 1)
        return replace(episode, kind="mtu", end_s=end_s, size=event.mtu or _LEAST_USUAL_MTU, remark=remark)
    if event.kind == "black_hole":
        return replace(episode, kind="black-hole", **_hidden_mtu(event))
    return episode


def _hidden_mtu(event: PathEvent) -> dict[str, Any]:
    """The middle of what it can be. Hardly any path is below IPv6's least MTU."""
    passed, lost = event.mtu or 0, event.mtu_below or max(_ETHERNET_MTU, (event.mtu or 0) + 1)
    lowest = max(passed, _LEAST_USUAL_MTU) if lost > _LEAST_USUAL_MTU else passed
    seen = f"Packets of {passed:,} bytes passed and those" if passed else "Packets"
    return {
        "size": max(lowest, (lowest + lost) // 20 * 10),
        "remark": f"{seen} of {lost:,} did not; the MTU is an estimate below that.",
    }


def _delays(readings: _Readings) -> Segmentation:
    if not len(readings.values):
        return Segmentation()
    level = usual_level(readings.values, LEAST_DELAY_MS, 0.05)
    found, episodes = readings.raised(level), []
    for rows in found:
        if shape := pieces(readings.at_s, readings.values, level, rows):
            episodes += [_delay(readings, piece, level) for piece in shape]
        else:
            episodes.append(readings.recorded(rows, delay_ms=(readings.values - level.value).clip(min=0)))
    others = readings.values[~_marked(len(readings.values), found)]
    spikes = others[others > level.value + 5 * level.margin]
    left_out = f"{counted(len(spikes), 'scattered slow reading')}, up to {duration(spikes.max(initial=0))}"
    episodes = [each for each in episodes if each.rows or each.size >= LEAST_DELAY_MS / 2]
    return Segmentation(tuple(episodes), level.value, (left_out,) if len(spikes) else ())


def _delay(readings: _Readings, piece: FittedLine, level: UsualLevel) -> PathEpisode:
    if piece.first == piece.last:
        return readings.episode("delay", piece.rows, piece.first)
    ramp = _to_its_foot(readings.episode("ramp", piece.rows, max(piece.first, piece.last)), piece, level)
    edges_s = np.linspace(ramp.start_s, ramp.end_s, _RAMP_STAIRS + 1)
    ends = [0 if end < 2 * level.margin else end for end in (piece.first, piece.last)]
    heights = np.interp((edges_s[:-1] + edges_s[1:]) / 2, ramp.span, ends)
    return replace(ramp, rows=ReplayRows(edges_s[:-1], {"delay_ms": heights}))


def _to_its_foot(ramp: PathEpisode, piece: FittedLine, level: UsualLevel) -> PathEpisode:
    """A slope is noticed only once it has left the noise."""
    low = min(piece.first, piece.last)
    if not 0 < low < 2 * level.margin:
        return ramp
    hidden_s = min(low / abs(piece.last - piece.first), 1) * ramp.length_s
    if piece.first < piece.last:
        return replace(ramp, start_s=ramp.start_s - hidden_s)
    return replace(ramp, end_s=ramp.end_s + hidden_s)


def _outages(readings: _Readings, lost: Flags) -> list[slice]:
    return unbroken(lost, 0.001 if readings.step_s >= 0.5 else 0.005)


def _held(readings: _Readings) -> Flags:
    """Probes that waited out an outage, as for a neighbour's address: no reply comes, and then all at once.

    A queue that drains also answers them together, but its replies never stopped.
    """
    held, answered = np.zeros(len(readings.values), bool), np.flatnonzero(np.isfinite(readings.values))
    sent_s, trips_s = readings.at_s[answered], readings.values[answered] / 1e3
    arrived_s = sent_s + trips_s
    for steps in runs(np.abs(np.diff(arrived_s)) < _TOGETHER * np.diff(sent_s)):
        first, before = steps.start, max(steps.start - 1, 0)
        waited_s = trips_s[first] - trips_s[before]
        own = np.arange(first, steps.stop + 1)
        own = own[trips_s[own] - trips_s[before] > readings.step_s / 10]
        is_sure = len(own) >= _MANY_HELD or (len(own) > 1 and waited_s >= _SHORTEST_S)
        if is_sure and waited_s > (1 - _TOGETHER) * (sent_s[own[-1]] - sent_s[first]):
            held[answered[own]] = True
    return held


def _lost_probes(readings: _Readings, lost: Flags, held: Flags | None = None) -> Segmentation:
    outages = _outages(readings, lost)
    if held is not None and held.any():
        is_sure = held | _marked(len(lost), outages)
        outages = [rows for rows in runs(lost) if is_sure[rows].any()]
    episodes = [readings.episode("outage", rows) for rows in outages]
    is_up = ~_marked(len(lost), outages)
    readings, lost = readings.only(is_up), lost[is_up]
    if not lost.any():
        return Segmentation(tuple(episodes))
    others = lost
    for _ in range(3):
        bursts = dense(lost, max(_share(others), 0.003), _BURST_SHARES)
        others = lost[~_marked(len(lost), bursts)]
    surely_lost = others.sum() - 2 * np.sqrt(others.sum())
    steady = _share(others) if surely_lost > STEADY_LOSS * len(others) else 0.0
    episodes += [_burst(readings, lost, rows, steady) for rows in bursts]
    if steady:
        episodes.append(readings.steady_loss(steady))
    left_out = f"{counted(int(others.sum()), 'scattered lost probe')} ({percent(_share(others))})"
    return Segmentation(tuple(episodes), None, (left_out,) if others.any() and not steady else ())


def _burst(readings: _Readings, lost: Flags, rows: slice, steady: float) -> PathEpisode:
    """Its first and last probes are lost by definition, so they say nothing of the share."""
    inner = lost[rows][1:-1]
    share = _share(inner) or _share(lost[rows])
    half = len(inner) // 2
    early, late = _share(inner[:half]), _share(inner[half:])
    if half and late >= 1.8 * early and (late - early) ** 2 * half >= 9 * 2 * share * (1 - share) > 0:
        return readings.episode("rising-loss", rows, min(late + (late - early) / 2, 1))
    remark = f"{lost[rows].sum():,} of {counted(len(lost[rows]), 'probe')} were lost."
    return readings.episode("loss", rows, max(1 - (1 - share) / (1 - steady), 0.001), remark=remark)


def _lost_shares(readings: _Readings) -> Iterator[PathEpisode]:
    down = readings.values >= _ALL_LOST
    yield from (readings.episode("outage", rows) for rows in runs(down))
    readings = readings.only(~down)
    if not len(readings.values):
        return
    level = usual_level(readings.values, 0.005, 0.25)
    if level.value >= STEADY_LOSS:
        yield readings.steady_loss(level.value)
    for rows in readings.raised(level):
        match pieces(readings.at_s, readings.values, level, rows):
            case [FittedLine(_, first, last) as piece] if first < min(last, 2 * level.margin):
                yield _to_its_foot(readings.episode("rising-loss", rows, min(last, 1)), piece, level)
            case [*shape] if all(piece.first == piece.last > 0 for piece in shape):
                yield from (readings.episode("loss", piece.rows, piece.first) for piece in shape)
            case _:
                yield readings.recorded(rows, loss=(readings.values - level.value).clip(min=0))


def _rate_dips(readings: _Readings) -> Iterator[PathEpisode]:
    """A rate with no steady level has nothing to dip from, and is played whole."""
    rates, upside_down = readings.values, replace(readings, values=-readings.values)
    level = usual_level(upside_down.values, 0, 0.2)
    usual = -level.value
    if level.spread > 0.2 * usual:
        yield readings.recorded(slice(0, len(rates)), rate_mbit=rates / 1e6)
        return
    for rows in upside_down.raised(level):
        low = float(np.median(rates[rows]))
        closely = level._replace(margin=max(0.25 * low, 0.01 * usual, min(3 * level.spread, low)))
        shape = pieces(readings.at_s, upside_down.values, closely._replace(value=-low), rows, splits=0)
        if not shape or shape[0].first != shape[0].last:
            yield readings.recorded(rows, rate_mbit=rates / 1e6)
        elif low <= 0.001 * usual:
            yield readings.episode("outage", rows, indirect=True, remark="Or nothing was sent.")
        else:
            remark = "Leave it out if the series is of traffic, and less was sent."
            yield readings.episode("rate", rows, low, usual=usual, remark=remark)


def _marked(count: int, stretches: list[slice]) -> Flags:
    marks = np.zeros(count, dtype=bool)
    for rows in stretches:
        marks[rows] = True
    return marks


def _share(flags: Flags) -> float:
    return float(flags.mean()) if len(flags) else 0.0
