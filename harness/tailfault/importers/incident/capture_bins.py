"""Readings in time bins that widen as they fill, so that a capture of any length takes bounded memory."""

from array import array

import numpy as np

from tailfault.analysis.arrays import Floats

BIN_S, MOST_BINS = 0.1, 250_000


class Lows:
    """The lowest reading of each bin, with its own time."""

    __slots__ = ("_at_s", "_until_s", "_values", "width_s")

    def __init__(self) -> None:
        self._at_s, self._values, self._until_s, self.width_s = array("d"), array("d"), -1.0, BIN_S

    def __len__(self) -> int:
        return len(self._at_s)

    def add(self, now_s: float, at_s: float, value: float) -> None:
        """`now_s`, when the reading became known, never goes back."""
        if now_s >= self._until_s:
            if len(self._at_s) >= MOST_BINS:
                self.widen()
            self._until_s = now_s + self.width_s
            self._at_s.append(at_s)
            self._values.append(value)
        elif value < self._values[-1]:
            self._at_s[-1], self._values[-1] = at_s, value

    def widen(self) -> None:
        at_s, values = lowest_of_each(2, np.array(self._at_s), np.array(self._values))
        self._at_s, self._values = array("d", at_s.tobytes()), array("d", values.tobytes())
        self.width_s *= 2

    def readings(self) -> tuple[Floats, Floats]:
        order = np.argsort(self._at_s, kind="stable")
        return np.array(self._at_s)[order], np.array(self._values)[order]


class Counts:
    """Segments sent and resent in each bin, and their bytes."""

    __slots__ = ("_until_s", "at_s", "ip_bytes", "resent", "sent", "width_s")

    def __init__(self) -> None:
        self.at_s, self.sent, self.resent, self.ip_bytes = (array("d") for _ in range(4))
        self._until_s, self.width_s = -1.0, BIN_S

    def __len__(self) -> int:
        return len(self.at_s)

    def add(self, now_s: float, sent: int, resent: int, ip_bytes: int) -> None:
        if now_s >= self._until_s:
            if len(self.at_s) >= MOST_BINS:
                self.widen()
            self._until_s = now_s + self.width_s
            self.at_s.append(now_s)
            self.sent.append(sent)
            self.resent.append(resent)
            self.ip_bytes.append(ip_bytes)
        else:
            self.sent[-1] += sent
            self.resent[-1] += resent
            self.ip_bytes[-1] += ip_bytes

    def widen(self) -> None:
        pairs = np.arange(0, len(self.at_s), 2)
        self.at_s, self.width_s = self.at_s[::2], self.width_s * 2
        self.sent, self.resent, self.ip_bytes = (
            array("d", np.add.reduceat(each, pairs).tobytes())
            for each in (self.sent, self.resent, self.ip_bytes)
        )


def lowest_of_each(count: int, at_s: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Of every `count` readings in a row, the lowest."""
    rows = np.append(values, np.full(-len(values) % count, np.inf)).reshape(-1, count)
    chosen = rows.argmin(axis=1) + np.arange(0, len(values), count)
    return at_s[chosen], values[chosen]
