"""Times the tokens of one stream, and finds its longest wait in each stretch of the run that it crosses."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

FIRST_PATIENCE_S = 0.05


class Gap(NamedTuple):
    began_s: float
    """When the awaited token became overdue. The last token before a fault often precedes its window."""
    length_s: float
    fatal: bool


class TokenTimes:
    """Holds one gap per stretch, however many tokens come. Times and edges are on one clock."""

    __slots__ = ("_edges_s", "_stretch", "chunks", "first_s", "gaps", "last_s")

    def __init__(self, edges_s: Sequence[float]) -> None:
        self.chunks = 0
        self.first_s = 0.0
        self.last_s = 0.0
        self.gaps: list[Gap] = []
        self._edges_s = edges_s
        self._stretch = -1

    def token(self, at_s: float) -> None:
        if self.chunks:
            self._waited(at_s, fatal=False)
        else:
            self.first_s = at_s
        self.chunks += 1
        self.last_s = at_s

    def failed(self, at_s: float) -> None:
        """A wait that no token ends is the worst of its stretch, however short."""
        if self.chunks:
            self._waited(at_s, fatal=True)

    def _waited(self, until_s: float, fatal: bool) -> None:
        length_s = until_s - self.last_s
        # Tokens that all came in one read tell nothing of the stream's pace.
        span_s = self.last_s - self.first_s
        patience_s = 2 * span_s / (self.chunks - 1) if span_s else FIRST_PATIENCE_S
        began_s = self.last_s + min(length_s, patience_s)
        stretch = bisect_right(self._edges_s, began_s)
        if stretch != self._stretch:
            self._stretch = stretch
            self.gaps.append(Gap(began_s, length_s, fatal))
        elif fatal or length_s > self.gaps[-1].length_s:
            self.gaps[-1] = Gap(began_s, length_s, fatal)
