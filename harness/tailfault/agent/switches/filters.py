"""Changes that are nftables rules, and so die with the agent: counting, dropping, and limiting size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from tailfault.agent import matches
from tailfault.agent.changes import ChangeError, Drop, Selector, SizeLimit, Watch
from tailfault.agent.helper import Helper
from tailfault.agent.network import Network
from tailfault.agent.switches.switch import TapSwitch
from tailfault.agent.tap import at_port

_FLOOD = ""  # no workload has this name
_MOST_MISSED = 0.01


class WatchSwitch(TapSwitch[Watch]):
    _diverted = 0

    def install(self) -> None:
        self.install_tap(at_port(self.port))

    def counted(self) -> Mapping[str, Selector]:
        sink = self.first.flood_to
        return {**self.site.workloads, _FLOOD: self.site.sinks[sink]} if sink else self.site.workloads

    def take_counts(self) -> Counter[str]:
        counts = super().take_counts()
        if self.first.flood_to and not counts.pop(_FLOOD, 0) + self._take_diverted(self.first.flood_to):
            raise ChangeError(f"the flood to {self.first.flood_to} did not pass through {self.port}")
        return counts

    def _take_diverted(self, sink: str) -> int:
        """A flood that a mitigation sent round this port was still delivered."""
        totals = self.site.diverted.get((self.port.interface, self.site.sinks[sink]), [])
        before, self._diverted = self._diverted, sum(total() for total in totals)
        return self._diverted - before


class DropSwitch(TapSwitch[Drop]):
    def install(self) -> None:
        self.install_tap(at_port(self.port), matches.VANISH)


class SizeLimitSwitch(TapSwitch[SizeLimit]):
    def install(self) -> None:
        mtu = self.first.mtu
        refuse_harmless_mtu(self.site.network, self.port.interface, mtu)
        sieve = self.site.start_helper("the size limit", "size_sieve", mtu=mtu, icmp=self.first.icmp)
        self._tally = QueueTally(sieve)
        self.install_tap(
            at_port(self.port), matches.queue_to(sieve.greeting["queue"]), matches.longer_than(mtu)
        )

    def take_counts(self) -> Counter[str]:
        counts = super().take_counts()
        return counts if self._tally.take()["dropped"] else Counter()


class QueueTally:
    """Holds a helper on an NFQUEUE to having seen the packets that were sent to it."""

    def __init__(self, helper: Helper) -> None:
        self._helper = helper
        self._before: Counter[str] = Counter()

    def take(self) -> Counter[str]:
        before, self._before = self._before, Counter(self._helper.ask("tally"))
        fresh = self._before - before
        if fresh["missed"] > _MOST_MISSED * fresh["seen"]:
            raise ChangeError(
                f"it could not keep up, and {fresh['missed']} of {fresh['seen']} packets passed untouched"
            )
        return fresh


def refuse_harmless_mtu(network: Network, interface: str, mtu: int) -> None:
    """Linux lets a frame exceed the MTU by a VLAN tag's 4 bytes."""
    current = network.mtu(interface)
    if mtu >= current - 4:
        raise ChangeError(f"{interface} has MTU {current}, so a limit of {mtu} would do nothing; go lower")
