"""A recorded series as stairs: values that each hold for a while, cut to a window and merged to a pace."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailfault.analysis.arrays import Floats


class Stair(NamedTuple):
    start_s: float
    end_s: float
    values: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Stairs:
    """Row r of `values` holds from `edges_s[r]` to `edges_s[r + 1]`. No row repeats the one before it."""

    edges_s: Floats
    values: Floats

    @classmethod
    def of(cls, at_s: Floats, values: Floats, from_s: float, length_s: float) -> "Stairs":
        """From `from_s` on, which becomes second 0. Of rows with one time, the last holds."""
        starts_s = np.clip(np.round(at_s - from_s, 6), 0, length_s)
        lasting = np.diff(starts_s, append=length_s) > 0
        return cls._joined(np.append(starts_s[lasting], length_s), values[lasting])

    @classmethod
    def _joined(cls, edges_s: Floats, values: Floats) -> "Stairs":
        differs = np.ones(len(values), bool)
        differs[1:] = (values[1:] != values[:-1]).any(axis=1)
        return cls(np.append(edges_s[:-1][differs], edges_s[-1]), values[differs])

    def __len__(self) -> int:
        return len(self.values)

    def each(self) -> list[Stair]:
        edges_s = self.edges_s.tolist()
        return list(map(Stair, edges_s, edges_s[1:], map(tuple, self.values.tolist())))

    def mean(self) -> Floats:
        """Of each column, over time."""
        means: Floats = np.average(self.values, axis=0, weights=np.diff(self.edges_s))
        return means

    def no_shorter_than(self, shortest_s: float) -> "Stairs":
        """Briefer stairs are merged with the next into their mean over time. The others stay as they are."""
        edges_s, nearly_s = self.edges_s, shortest_s - 1e-7
        if len(self) < 2 or np.diff(edges_s).min() >= nearly_s:
            return self
        kept_s = [float(edges_s[0])]
        while kept_s[-1] + 2 * nearly_s <= edges_s[-1]:
            row = int(np.searchsorted(edges_s, kept_s[-1] + nearly_s))
            full_s = round(kept_s[-1] + shortest_s, 6)
            # A long stair gives up only what the brief ones before it lack.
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
