"""Adds up the evidence of the calls that a pipeline's request waited for, one after another."""

from math import isnan, nan
from typing import NamedTuple

from tailfault.loadgen.tcp_info import Reading
from tailfault.loadgen.worker.exchange import Exchange, Phases
from tailfault.records import Outcome


class CriticalPath(NamedTuple):
    """A call starts when another ends, so each has one chain behind it, and calls beside it are left out."""

    connect_ms: float = nan
    upload_ms: float = nan
    wait_ms: float = nan
    server_ms: float = 0.0
    retransmits: int = 0
    timeouts: int = 0
    ended: float | None = None

    def then(self, call: Exchange) -> "CriticalPath":
        """The server's time and the counts are unknown if any call's are."""
        if call.outcome is Outcome.NOT_SENT:
            return self
        connect_ms, upload_ms, wait_ms, _, server_ms = call.phases()
        return CriticalPath(
            _plus(self.connect_ms, connect_ms),
            _plus(self.upload_ms, upload_ms),
            _plus(self.wait_ms, wait_ms),
            self.server_ms + server_ms,
            _count(self.retransmits, call.tcp.retransmits),
            _count(self.timeouts, call.tcp.timeouts),
            call.ended,
        )

    def phases(self, whole_ms: float) -> Phases:
        """Receiving takes in the time to read an answer and make the next call from it."""
        before = (self.connect_ms, self.upload_ms, self.wait_ms)
        receive_ms = max(0.0, whole_ms - sum(each for each in before if not isnan(each)))
        return (*before, receive_ms, self.server_ms)

    @property
    def tcp(self) -> Reading:
        """Calls to different hosts have no one round trip."""
        return Reading(self.retransmits, self.timeouts)


def _plus(so_far: float, more: float) -> float:
    return more if isnan(so_far) else so_far if isnan(more) else so_far + more


def _count(so_far: int, more: int) -> int:
    return -1 if so_far < 0 or more < 0 else so_far + more
