"""A saved table too large to hold, as a DataFrame that reads a column when it is asked for it.

Ten million requests take 2 GB as a whole, and the analysis needs only a few of their columns at a time.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd


class Columns:
    """Puts the columns that `read` gives in order of time. It holds the `keys`, and the last other one."""

    def __init__(
        self, read: Callable[[str], "pd.Series[Any]"], names: Sequence[str], keys: Sequence[str], time: str
    ) -> None:
        self.names = names
        times = read(time)
        self.rows = len(times)
        # A sealed table is out of order only where its row groups meet, so few rows move.
        order = np.argsort(times.to_numpy(), kind="stable")
        self._moved_to = np.flatnonzero(order != np.arange(self.rows))
        self._moved_from = order[self._moved_to]
        self._keys = {name: self._in_order(times if name == time else read(name)) for name in keys}
        self._last = lru_cache(maxsize=1)(lambda name: self._in_order(read(name)))

    def __getitem__(self, name: str) -> "pd.Series[Any]":
        held = self._keys[name] if name in self._keys else self._last(name)
        return held.copy(deep=False)

    def _in_order(self, column: "pd.Series[Any]") -> "pd.Series[Any]":
        column.array[self._moved_to] = column.array[self._moved_from]
        return column


class FrameOnDemand(pd.DataFrame):
    """`frame[name]`, `frame.name` and `len(frame)` are cheap. Any other use reads the whole table, once."""

    def __init__(self, columns: Columns) -> None:
        # DataFrame's own `__init__` waits until pandas misses something that it would have set.
        self.__dict__["_unread"] = columns

    def __len__(self) -> int:
        unread: Columns | None = self.__dict__.get("_unread")
        return unread.rows if unread else super().__len__()

    def __getitem__(self, key: Any) -> Any:
        unread = self.__dict__.get("_unread")
        if unread and isinstance(key, str) and key in unread.names:
            return unread[key]
        return super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:  # type: ignore[misc]
        unread = self.__dict__.get("_unread")
        if not unread:
            return super().__getattr__(name)
        if name in unread.names:
            return unread[name]
        whole = {column: unread[column] for column in unread.names}
        del self.__dict__["_unread"]
        pd.DataFrame.__init__(self, whole, copy=False)  # type: ignore[call-arg]
        return getattr(self, name)
