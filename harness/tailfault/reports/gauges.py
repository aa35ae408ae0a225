"""Which telemetry is worth a reader's eye. This only orders the page: the diagnosis does the reasoning."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from tailfault.analysis.results import TelemetryLine
from tailfault.records import CONTROL
from tailfault.series import Group, Meaning, meaning_of
from tailfault.store.model import Window

GROUPS: dict[Group, str] = {
    "queue": "Queues",
    "link": "Links",
    "tcp": "TCP",
    "mtu": "Packet size",
    "cpu": "CPU",
    "fabric": "Fabric",
    "server": "Server",
    "gpu": "GPU",
    "own": "Your own series",
}
MOST_TELLING = 6

_TELLING_FROM = 0.3
_SAID_BETTER_BY = {"backlog_bytes": "queue_ms", "sent_bytes": "link_use"}


@dataclass(frozen=True)
class Gauge:
    """One series from all its sources, the one that moved most first."""

    series: str
    meaning: Meaning
    lines: tuple[TelemetryLine, ...]
    """Only those that ever left their resting value."""
    resting: int
    """How many sources never did."""
    movement: float

    @property
    def rest(self) -> str:
        return "100%" if _rest(self.series) else "0"


def gauges(
    telemetry: Sequence[TelemetryLine], windows: Sequence[Window], harmful: Collection[str]
) -> list[Gauge]:
    """Those that moved most come first: under the harmful faults if there are any, or else at all."""
    spans = defaultdict(list)
    for window in windows:
        if window.condition != CONTROL:
            spans[window.condition].append((window.start_s, window.end_s, window.washout_end_s))
    edges = {name: np.array(own) for name, own in spans.items()}
    by_series = defaultdict(list)
    for line in telemetry:
        if any(value is not None for value in line.values):
            by_series[line.series].append(line)
    found = []
    for series, lines in by_series.items():
        active = [line for line in lines if not set(line.values) <= {None, _rest(series)}]
        peak = max((np.nanmax(np.abs(readings(line))) for line in active), default=0) or 1
        moved = [(*_movement(line, edges, harmful), line) for line in active]
        # Of one series, a source whose figures are slight beside another's says little, however it moved.
        moved.sort(key=lambda each: -each[0] * each[1] / peak)
        ordered = tuple(line for _, _, line in moved)
        movement = moved[0][0] if moved else 0
        found.append(Gauge(series, meaning_of(series), ordered, len(lines) - len(active), movement))
    return sorted(found, key=lambda gauge: -gauge.movement)


def telling(ranked: Sequence[Gauge]) -> list[Gauge]:
    """The best of each group before the second best of any, and in the groups' order."""
    present = {gauge.series for gauge in ranked if gauge.lines}
    places: Counter[str] = Counter()
    candidates = []
    for gauge in ranked:
        if gauge.movement >= _TELLING_FROM and _SAID_BETTER_BY.get(gauge.series) not in present:
            places[gauge.meaning.group] += 1
            candidates.append((places[gauge.meaning.group], gauge))
    chosen = [gauge for _, gauge in sorted(candidates, key=lambda each: each[0])[:MOST_TELLING]]
    return sorted(chosen, key=lambda gauge: get_args(Group).index(gauge.meaning.group))


def readings(line: TelemetryLine) -> NDArray[np.float64]:
    return np.array(line.values, dtype=np.float64)


def _rest(series: str) -> int:
    return 1 if series == "link_up" else 0


def _movement(
    line: TelemetryLine, edges: dict[str, NDArray[np.float64]], harmful: Collection[str]
) -> tuple[float, float]:
    """How clearly it moved, from 0 to 1, and by how much in its own unit."""
    values = readings(line)
    at_s = ((np.arange(len(values)) + 0.5) * line.bin_s)[np.isfinite(values)]
    values = values[np.isfinite(values)]
    if not len(values):
        return 0, 0
    quiet = np.ones(len(values), dtype=bool)
    for own in edges.values():
        quiet &= ~_within(at_s, own[:, 0], own[:, 2])
    under = [values[_within(at_s, edges[name][:, 0], edges[name][:, 1])] for name in harmful if name in edges]
    if not quiet.any() or not any(map(len, under)):
        swing = float(np.ptp(values))
        return swing / (float(np.abs(values).max()) or 1), swing
    shift = max(abs(float(each.mean() - values[quiet].mean())) for each in under if len(each))
    noise = 2 * float(values[quiet].std())
    return (shift / (shift + noise) if shift > 1e-9 else 0), shift


def _within(
    at_s: NDArray[np.float64], starts: NDArray[np.float64], ends: NDArray[np.float64]
) -> NDArray[np.bool_]:
    return np.searchsorted(np.sort(starts), at_s, "right") > np.searchsorted(np.sort(ends), at_s, "right")
