"""When a client sends a request again. Hedging and failover are two settings of this one rule."""

from typing import NamedTuple


class CopyRule(NamedTuple):
    after_s: float
    """How long an attempt may go without an answer, or a stream without a token, before the next is sent."""
    most: int = 1
    replaces: bool = False
    """A copy takes the place of the attempt before it, and follows at once if that one fails."""
    failures: int = 1
    stay_s: float = 0.0
    """After `failures` requests in a row have needed a copy, requests go straight there for this long."""
