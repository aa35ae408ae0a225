"""A path as it was recorded: a series of delay, loss or rate, played value by value."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from tailfault.agent.changes import Impair
from tailfault.analysis.stats.arrays import Floats
from tailfault.errors import BadInput
from tailfault.faults.delay import MAX_DELAY_S
from tailfault.faults.fault import LEAST_BUFFER_BYTES, Fault, Timed, bit_rate, percent, seconds
from tailfault.inputs.series import Column, SeriesTable, read_series
from tailfault.installation import shipped_folder
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import MAX_BIT_RATE, MIN_BIT_RATE, InputPath, PositiveSeconds, Seconds, SettingError

FINEST_S = 0.02
USUAL_FOR_A_RATE_S = 0.1
"""A shaper lets two frames through whenever it is retuned, so a rate changes less often."""

_COLUMNS = (
    Column("delay_ms", MAX_DELAY_S * 1e3, "a delay is in milliseconds"),
    Column("loss", 1, "write a share, such as 0.05 for 5%"),
    Column("rate_mbit", MAX_BIT_RATE / 1e6, "a rate is in megabits a second"),
)
_DELAY, _LOSS, _RATE = range(len(_COLUMNS))
_UNTOUCHED = (0.0, 0.0, MAX_BIT_RATE / 1e6)
_MOST_BUFFER_BYTES = 1_000_000_000

# A shaper that is retuned sleeps on until its next frame was due. So it is never stopped outright: in a stall
# the delay line holds what arrives, and the shaper is back at its rate just before that is let go.
_STALLED_BITS_PER_S = 120e3
_WAKING_S = 0.01


class Level(NamedTuple):
    start_s: float
    end_s: float
    values: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class StepSeries:
    """Row r of `values` holds from `edges_s[r]` to `edges_s[r + 1]`. No row repeats the one before it."""

    edges_s: Floats
    values: Floats

    @classmethod
    def of(cls, at_s: Floats, values: Floats, from_s: float, length_s: float) -> "StepSeries":
        """From `from_s` on, which becomes second 0. Of rows with one time, the last holds."""
        starts_s = np.clip(np.round(at_s - from_s, 6), 0, length_s)
        lasting = np.diff(starts_s, append=length_s) > 0
        return cls._joined(np.append(starts_s[lasting], length_s), values[lasting])

    @classmethod
    def _joined(cls, edges_s: Floats, values: Floats) -> "StepSeries":
        differs = np.ones(len(values), bool)
        differs[1:] = (values[1:] != values[:-1]).any(axis=1)
        return cls(np.append(edges_s[:-1][differs], edges_s[-1]), values[differs])

    def __len__(self) -> int:
        return len(self.values)

    def each(self) -> list[Level]:
        edges_s = self.edges_s.tolist()
        return list(map(Level, edges_s, edges_s[1:], map(tuple, self.values.tolist())))

    def mean(self) -> Floats:
        """Of each column, over time."""
        means: Floats = np.average(self.values, axis=0, weights=np.diff(self.edges_s))
        return means

    def no_shorter_than(self, shortest_s: float) -> "StepSeries":
        """Briefer levels are merged with the next into their mean over time. The others stay as they are."""
        edges_s, nearly_s = self.edges_s, shortest_s - 1e-7
        if len(self) < 2 or np.diff(edges_s).min() >= nearly_s:
            return self
        kept_s = [float(edges_s[0])]
        while kept_s[-1] + 2 * nearly_s <= edges_s[-1]:
            row = int(np.searchsorted(edges_s, kept_s[-1] + nearly_s))
            full_s = round(kept_s[-1] + shortest_s, 6)
            # A long level gives up only what the brief ones before it lack.
            next_s = (
                full_s
                if edges_s[row - 1] > kept_s[-1] and edges_s[row] - full_s >= nearly_s
                else edges_s[row]
            )
            if edges_s[-1] - next_s < nearly_s:
                break
            kept_s.append(float(next_s))
        cuts_s = np.array([*kept_s, edges_s[-1]])
        areas = np.cumsum(self.values * np.diff(edges_s)[:, None], axis=0)
        reached = np.column_stack([np.interp(cuts_s, edges_s, np.append(0, area)) for area in areas.T])
        means = np.maximum(np.round(np.diff(reached, axis=0) / np.diff(cuts_s)[:, None], 6), 0)
        return self._joined(cuts_s, means)


class Replay(Fault):
    kind: str = "replay"
    direction: Direction = "forward"
    series: InputPath = shipped_folder("faults") / "samples" / "congestion.csv"
    """A CSV or JSON Lines file with the column `at_s` and any of `delay_ms`, `loss` and `rate_mbit`. By
    default, a shipped 2 s sample."""
    begin: Seconds = Field(0.0, alias="from")
    """The `at_s` of the series at which each window begins."""
    buffer: PositiveSeconds | None = Field(None, le=60)
    """For a series with a rate: the queue's depth, as time at the window's mean rate, and at least 30 kB. By
    default, 1s."""
    resolution: PositiveSeconds | None = Field(None, ge=FINEST_S)
    """Values that last less than this are merged into their mean. It is at least 20ms; by default 20ms, or
    100ms with a rate."""

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        try:
            series = self.readings
        except BadInput as error:
            raise SettingError(str(error), "series") from error
        for name, values in series.values.items():
            if np.isnan(values).all():
                raise SettingError(f"{name} is empty in every row of {self.series.name}", "series")
        if self.begin > max(series.at_s[-1], 0):
            last = f"{self.series.name}, which is at {seconds(max(series.at_s[-1], 0))}"
            raise SettingError(f"is past the last row of {last}", "from")
        if self.buffer and not self._has(_RATE):
            raise SettingError(f"goes with a rate, and {self.series.name} has no rate_mbit", "buffer")
        return self

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        if not len(levels := self._played(window_s)):
            first = f"{self.series.name}, which is at {seconds(self.readings.at_s[0])}"
            raise SettingError(f"the window ends before the first row of {first}; set `from`", "series")
        return [*self._queues(link, levels), *self._impairments(link, levels)]

    def describe(self, link: Link, window_s: float) -> str:
        values = self._played(window_s).values
        lowest, highest = values.min(axis=0), values.max(axis=0)
        words = (
            f"{seconds(lowest[_DELAY] / 1e3)} to {seconds(highest[_DELAY] / 1e3)} of delay",
            f"{percent(lowest[_LOSS])} to {percent(highest[_LOSS])} loss",
            f"a rate of {bit_rate(lowest[_RATE] * 1e6)} to {bit_rate(min(highest[_RATE] * 1e6, _top(link)))}",
        )
        what = " and ".join(each for column, each in enumerate(words) if self._has(column))
        since = f" from {seconds(self.begin)}" if self.begin else ""
        is_merged = len(values) < len(_recorded(self.readings, self.begin, window_s))
        how = f"merged into steps of {seconds(self._shortest_s)} or more" if is_merged else "as recorded"
        return f"{self.series.name}{since}, {how}: {what}, {self.way()}"

    def most_changes(self, link: Link, window_s: float) -> int:
        """No fewer than `changes` gives, and quick to find."""
        return len(self._played(window_s)) * len(self.places(link)) * (2 if self._has(_RATE) else 1)

    def coarser(self) -> "Replay":
        return self.model_copy(update={"resolution": 2 * self._shortest_s})

    def notes(self, link: Link, window_s: float) -> Iterator[str]:
        """Where what is played differs from the file. Each continues a sentence that begins with its name."""
        name, left_s = self.series.name, self.readings.at_s[-1] - self.begin
        recorded, played = _recorded(self.readings, self.begin, window_s), self._played(window_s)
        if left_s >= window_s:
            yield (
                f"plays {name} from {seconds(self.begin)} to {seconds(self.begin + window_s)} in each of its"
                f" windows, and the series goes on to {seconds(self.readings.at_s[-1])}."
            )
        elif window_s - left_s > max(1, 2 * np.diff(self.readings.at_s).max(initial=0)):
            yield f"holds the last value of {name} for the last {seconds(window_s - left_s)} of its window."
        if len(played) < len(recorded):
            yield (
                f"merges {len(recorded):,} values of {name} into {len(played):,}: those that last under"
                f" {seconds(self._shortest_s)} are played as their mean over time."
            )
        if self._has(_RATE) and np.nanmax(self.readings.values["rate_mbit"]) * 1e6 > _top(link):
            yield f"plays no rate above the link's own {bit_rate(_top(link))}, though {name} has some."

    @property
    def readings(self) -> SeriesTable:
        return read_series(self.series, _COLUMNS)

    @property
    def delays(self) -> bool:
        return self._has(_DELAY)

    @property
    def _shortest_s(self) -> float:
        return self.resolution or (USUAL_FOR_A_RATE_S if self._has(_RATE) else FINEST_S)

    def _has(self, column: int) -> bool:
        return _COLUMNS[column].name in self.readings.values

    def _played(self, window_s: float) -> StepSeries:
        return _merged(_recorded(self.readings, self.begin, window_s), self._shortest_s)

    def _impairments(self, link: Link, levels: StepSeries) -> Iterator[Timed]:
        """One follows another with no gap, even where it adds nothing, so that packets stay in order."""
        stalls = levels.values[:, _RATE] * 1e6 < MIN_BIT_RATE
        if not (self._has(_DELAY) or self._has(_LOSS) or stalls.any()):
            return
        # A stall is one change, with the delay and the loss that it began with, so that it holds to its end.
        goes_on = stalls & np.append(False, stalls[:-1])
        rows = np.maximum.accumulate(np.where(goes_on, 0, np.arange(len(levels))))
        asked = np.column_stack([levels.values[rows][:, [_DELAY, _LOSS]], stalls])
        joined = StepSeries.of(levels.edges_s[:-1], asked, 0, levels.edges_s[-1]).each()
        for start_s, end_s, (delay_ms, loss, stalled) in joined:
            pause_s = round(end_s - start_s, 6) if stalled else 0.0
            impair = partial(
                Impair, delay_s=delay_ms / 1e3, loss=min(loss, 1), pause_s=pause_s, pause_period_s=pause_s
            )
            yield from self.at_ports(link, impair, start_s, end_s)

    def _queues(self, link: Link, levels: StepSeries) -> Iterator[Timed]:
        if not self._has(_RATE):
            return
        rates = np.minimum(levels.values[:, [_RATE]] * 1e6, _top(link))
        starts_s, stalls = levels.edges_s[:-1].copy(), rates[:, 0] < MIN_BIT_RATE
        mean_bytes_per_s = StepSeries(levels.edges_s, rates).mean()[0] / 8
        limit_bytes = np.clip(mean_bytes_per_s * (self.buffer or 1), LEAST_BUFFER_BYTES, _MOST_BUFFER_BYTES)
        starts_s[1:][stalls[:-1] & ~stalls[1:]] -= _WAKING_S
        rates[stalls] = min(_STALLED_BITS_PER_S, _top(link))
        for start_s, end_s, (bits_per_s,) in StepSeries.of(starts_s, rates, 0, levels.edges_s[-1]).each():
            yield from self.at_ports(link, self.queue(link, bits_per_s, limit_bytes), start_s, end_s)


def _top(link: Link) -> float:
    return link.bits_per_s or MAX_BIT_RATE


@functools.lru_cache(maxsize=32)
def _recorded(series: SeriesTable, from_s: float, window_s: float) -> StepSeries:
    """An empty cell keeps the value above it. They begin at the first row, if that is after `from_s`."""
    rows = np.arange(len(series.at_s))
    columns = []
    for column, untouched in zip(_COLUMNS, _UNTOUCHED, strict=True):
        values = series.values.get(column.name, np.full(len(rows), np.nan))
        latest = np.maximum.accumulate(np.where(np.isnan(values), 0, rows))
        columns.append(np.nan_to_num(values[latest], nan=untouched))
    return StepSeries.of(series.at_s, np.column_stack(columns), from_s, window_s)


@functools.lru_cache(maxsize=32)
def _merged(levels: StepSeries, shortest_s: float) -> StepSeries:
    return levels.no_shorter_than(shortest_s)
