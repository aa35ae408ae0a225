"""MSS clamping: TCP's segments are kept small enough for the narrowest hop.

A router's clamp rewrites handshakes, so it would miss the connections that are open when a window begins and
stay with those that outlive it. The senders' routes get the MTU that goes with the MSS instead.
"""

from pydantic import Field

from tailfault.agent.changes import SegmentLimit
from tailfault.faults.fault import Timed
from tailfault.faults.mtu_mismatch import MtuMismatch
from tailfault.mitigations.at_senders import AtSenders
from tailfault.mitigations.mitigation import Situation
from tailfault.settings import SettingError

_HEADER_BYTES = 40


class MssClamp(AtSenders):
    kind: str = "mss_clamp"
    mss: int | None = Field(default=None, ge=536, le=65_495)
    """The largest IPv4 segment, in bytes; by default, the fault's MTU less 40. IPv6 segments are 20 bytes
    smaller, and need at least 1240 here."""

    def changes(self, situation: Situation) -> list[Timed]:
        limit = SegmentLimit(self._mss(situation))
        return [Timed(node, limit, 0, situation.window_s) for node in self.senders(situation)]

    def describe(self, situation: Situation) -> str:
        mss, nodes = self._mss(situation), " and ".join(self.senders(situation))
        return f"MSS {mss}, played as a locked route MTU of {mss + _HEADER_BYTES} on {nodes}"

    def _mss(self, situation: Situation) -> int:
        mtus = [fault.mtu for fault in situation.faults.values() if isinstance(fault, MtuMismatch)]
        if self.mss is None and not mtus:
            raise SettingError("has no mtu_mismatch to fit here; give the size, as mss: 1240")
        # The locked MTU that plays it lets routers fragment, so one that is too large would seem to work.
        if self.mss and mtus and self.mss + _HEADER_BYTES > min(mtus):
            raise SettingError(
                f"does not fit MTU {min(mtus)}; use {min(mtus) - _HEADER_BYTES} or less", "mss"
            )
        return self.mss or min(mtus) - _HEADER_BYTES
