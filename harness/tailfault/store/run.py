"""A whole run: all that the analysis may know.

Ten million requests take 2 GB as one DataFrame, and the analysis needs only a few of their columns at a time.
So it reads a run's two long tables by the column, and a large run's stay on the disk.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from tailfault.store.model import Delivery, Ending, Manifest
from tailfault.store.recording import Recording
from tailfault.store.tables import STAGES


class ColumnsOnDisk:
    """Puts the columns that `read` gives in order of time. It holds the `keys`, and the last other one."""

    def __init__(
        self, read: Callable[[str], "pd.Series[Any]"], names: Sequence[str], keys: Sequence[str], time: str
    ) -> None:
        self.names = names
        times = read(time)
        # A sealed table is out of order only where its row groups meet, so few rows move.
        order = np.argsort(times.to_numpy(), kind="stable")
        self._moved_to = np.flatnonzero(order != np.arange(len(times)))
        self._moved_from = order[self._moved_to]
        self._keys = {name: self._in_order(times if name == time else read(name)) for name in keys}
        self._last = lru_cache(maxsize=1)(lambda name: self._in_order(read(name)))

    def __getitem__(self, name: str) -> "pd.Series[Any]":
        held = self._keys[name] if name in self._keys else self._last(name)
        return held.copy(deep=False)

    def _in_order(self, column: "pd.Series[Any]") -> "pd.Series[Any]":
        column.array[self._moved_to] = column.array[self._moved_from]
        return column


ByColumn = pd.DataFrame | ColumnsOnDisk
"""A table of which `table[name]` gives one column. Text is categorical, and a null number NaN."""


@dataclass(frozen=True)
class Run:
    manifest: Manifest
    request_columns: ByColumn
    """Those of `tables.REQUESTS`, in order of `due_s`."""
    gap_columns: ByColumn
    """Those of `tables.GAPS`, in order of `began_s`."""
    telemetry: pd.DataFrame
    deliveries: tuple[Delivery, ...]
    ending: Ending
    settled_s: float
    """Every request due before this has its true outcome. Later ones would flatter the tail if judged."""
    stages: pd.DataFrame = field(default_factory=lambda: STAGES.empty_table().to_pandas())
    recordings: tuple[Recording, ...] = ()
    """Of the incident that it replays."""

    @cached_property
    def requests(self) -> pd.DataFrame:
        """The whole table, read when it is first asked for."""
        return as_frame(self.request_columns)

    @cached_property
    def gaps(self) -> pd.DataFrame:
        return as_frame(self.gap_columns)


def as_frame(table: ByColumn) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    return pd.DataFrame({name: table[name] for name in table.names}, copy=False)
