"""Finds a path's MTU and the hop that sets it, given any way to send don't-fragment probes.

Silence counts as a limit only beside probes that were answered, so neither loss nor a router that rations
its ICMP is taken for one.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

SMALLEST, LARGEST = 80, 65_535
FAR = 64
"""A TTL that reaches the far end."""

_SIZES_A_ROUND = 12
_PAIRS = 12
_CHANCE_OF_LOSS_ALONE = 1e-5
_MOST_ROUNDS = 25
_TTL_SWEEPS = (range(1, 7), range(7, 31))


class Probe(NamedTuple):
    size: int
    ttl: int = FAR


class ProbeReply(NamedTuple):
    probe: Probe
    kind: Literal["arrived", "expired", "too_big", "unsent"]
    sender: str | None = None
    mtu: int | None = None
    returned: int = 0
    """Of an echo's reply: its size or, if it came in fragments, the largest of those. 0 if unknown."""


Send = Callable[[Sequence[Probe]], Iterable[ProbeReply]]
"""It may also return late replies to earlier probes."""


class Unmeasured(Exception):
    """The message says why."""


@dataclass(frozen=True)
class FoundMtu:
    mtu: int
    limit: Literal["interface", "icmp", "black_hole"]
    reporter: str | None
    hops: tuple[str | None, ...]
    """The address that answered at each TTL from 1. The far end is the last, if it was reached."""
    reached: int
    """The last TTL at which a packet over the limit was seen; 0 if it was seen nowhere."""
    returned: int
    """The largest packet that was seen to come back."""


def find_mtu(send: Send, likely: Iterable[int]) -> FoundMtu:
    """`likely` are tried first, and only make it quicker. Raises Unmeasured."""
    search = _Search(send)
    mtu = search.largest(set(likely))
    hops = search.trace(mtu)
    returned = max(each.returned for each in search.replies)
    if search.replies_to(Probe(mtu + 1), "unsent") or mtu == LARGEST:
        return FoundMtu(mtu, "interface", None, hops, 0, returned)
    # A report of some other size is from a wider hop, or is wrong, and either way leaves senders stuck.
    reports = [each for each in search.replies if each.kind == "too_big" and each.probe.size > mtu]
    reporter = next((each.sender for each in reports if each.mtu and each.mtu <= mtu), None)
    return FoundMtu(mtu, "icmp" if reporter else "black_hole", reporter, hops, search.reached(mtu), returned)


class _Search:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._sent: list[Probe] = []
        self.replies: list[ProbeReply] = []

    def replies_to(self, probe: Probe, *kinds: str) -> list[ProbeReply]:
        return [each for each in self.replies if each.probe == probe and each.kind in kinds]

    def largest(self, likely: set[int]) -> int:
        self._try([Probe(size) for size in [SMALLEST, *_with_next(likely)] for _ in range(2)])
        for _ in range(_MOST_ROUNDS):
            low = max((each.probe.size for each in self.replies if each.kind == "arrived"), default=0)
            high = min((each.size for each in self._sent if each.size > low), default=LARGEST + 1)
            if not low:
                self._try([Probe(SMALLEST)] * 4)
                if self._sent.count(Probe(SMALLEST)) > 20 and not self.replies_to(Probe(SMALLEST), "arrived"):
                    raise Unmeasured("not even the smallest probe was answered")
            elif high > low + 1:
                self._try([Probe(size) for size in self._between(low, high) for _ in range(2)])
            elif low == LARGEST or self._is_limit(low):
                return low
            else:
                self._try([Probe(low + 1), Probe(low)] * _PAIRS)
        raise Unmeasured("too many probes were lost to tell a limit from loss")

    def trace(self, mtu: int) -> tuple[str | None, ...]:
        """Large probes go before small ones, so that a router out of ICMP is silent to the small first."""
        is_ours = mtu == LARGEST or self.replies_to(Probe(mtu + 1), "unsent")
        sizes = [SMALLEST] * 2 if is_ours else [mtu + 1, mtu + 1, SMALLEST]
        for ttls in _TTL_SWEEPS:
            self._try([Probe(size, ttl) for ttl in ttls for size in sizes])
            if self._distance():
                break
        for _ in range(0 if is_ours else 4):
            beyond = self.reached(mtu) + 1
            control = Probe(SMALLEST, beyond)
            before = len(self.replies_to(control, "expired", "arrived"))
            self._try([*[Probe(mtu + 1, beyond)] * _PAIRS, control, control])
            if self.reached(mtu) < beyond and len(self.replies_to(control, "expired", "arrived")) > before:
                break
        senders = {
            each.probe.ttl: each.sender for each in self.replies if each.kind in ("expired", "arrived")
        }
        last = self._distance() or max(senders.keys() - {FAR}, default=0)
        return tuple(senders.get(ttl) for ttl in range(1, last + 1))

    def reached(self, mtu: int) -> int:
        seen = [each.probe for each in self.replies if each.kind == "expired"]
        return max((probe.ttl for probe in seen if probe.size > mtu), default=0)

    def _distance(self) -> int | None:
        arrived = [each.probe.ttl for each in self.replies if each.kind == "arrived"]
        return min((ttl for ttl in arrived if ttl != FAR), default=None)

    def _between(self, low: int, high: int) -> list[int]:
        reported = _with_next({each.mtu for each in self.replies if each.mtu})
        step = -(-(high - low) // _SIZES_A_ROUND)
        return sorted({*range(low + step, high, step), *(size for size in reported if low < size < high)})

    def _is_limit(self, size: int) -> bool:
        if self.replies_to(Probe(size + 1), "unsent", "too_big"):
            return True
        sent, silent = self._sent.count(Probe(size)), self._sent.count(Probe(size + 1))
        loss = (sent - len(self.replies_to(Probe(size), "arrived")) + 1) / (sent + 2)
        return silent >= _PAIRS and loss**silent <= _CHANCE_OF_LOSS_ALONE

    def _try(self, probes: Sequence[Probe]) -> None:
        self._sent += probes
        self.replies += self._send(probes)


def _with_next(sizes: set[int]) -> list[int]:
    return sorted({each for size in sizes for each in (size, size + 1) if SMALLEST < each <= LARGEST})
