"""How far a child's monotonic clock is from ours, so that both can name the same instant."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from tailfault.wire.messages import Message, Order

_CLOSE_ENOUGH_S = 0.0002


class ClockReading(Message):
    now: float


class ReadClock(Order[ClockReading]):
    pass


def read_clock(order: ReadClock) -> ClockReading:
    """The child's part."""
    return ClockReading(time.monotonic())


class ClockSync(NamedTuple):
    offset_s: float = 0.0
    """What to add to our clock to get the child's."""
    error_s: float = float("inf")


def sync_clock(ask: Callable[[ReadClock], ClockReading], trips: int = 8, refine_s: float = 0.0) -> ClockSync:
    """The child read its clock somewhere within each round trip, and the offset must fit them all.

    After `trips` of them it goes on until it is close enough, or `refine_s` have passed in all.
    """
    lowest, highest = -float("inf"), float("inf")
    deadline = time.monotonic() + refine_s
    while trips > 0 or (highest - lowest > _CLOSE_ENOUGH_S and time.monotonic() < deadline):
        sent = time.monotonic()
        theirs = ask(ReadClock()).now
        lowest, highest = max(lowest, theirs - time.monotonic()), min(highest, theirs - sent)
        trips -= 1
    # A range that holds zero is what a shared clock looks like.
    offset_s = 0.0 if lowest <= 0 <= highest else (lowest + highest) / 2
    return ClockSync(offset_s, max(abs(bound - offset_s) for bound in (lowest, highest)))
