"""What is remembered of the traffic between two hosts. Addresses are only keys to it, and stay outside."""

import math
from array import array
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from tailfault.analysis.stats.arrays import Floats

BIN_S, MOST_BINS = 0.1, 250_000

SMALL_BYTES = 576
"""Every path carries an IP packet of this size."""

_SAME_TRY_S, _SHORTEST_SILENCE_S, _FEWEST_TRIES, _KEPT_TRIES = 0.002, 0.1, 3, 128
_QUIET_S, _BUSY_PACKETS = 0.5, 50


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


@dataclass(frozen=True, slots=True)
class Silence:
    """Packets that call for an answer went out, and nothing came back."""

    start_s: float
    last_try_s: float
    end_s: float
    tries: int
    has_small: bool


@dataclass(slots=True)
class Stall:
    """A connection could not get past one segment."""

    first_s: float
    failed_s: float
    """The last sending that is known to have failed."""
    ip_bytes: int
    failures: int
    is_unseen: bool = False
    """It was lost before the capture point, and is known by the gap that it left."""
    opened_s: float | None = None
    """When its connection was opened, if that was just before and the segment never got through."""
    was_answered: bool = False
    """Later segments of its connection arrived."""


@dataclass(slots=True)
class TooBig:
    start_s: float
    end_s: float
    mtu: int


@dataclass(slots=True, eq=False)
class HostLeg:
    """From the capture point to one of the hosts, and back."""

    prompt_ms: Lows = field(default_factory=Lows)
    """Round trips whose answer no receiver holds back."""
    loose_ms: Lows = field(default_factory=Lows)
    """Those that may include a delayed ACK or the server's time."""
    passed: Lows = field(default_factory=Lows)
    """The sizes of packets that arrived, negated so as to keep the largest."""
    silences: list[Silence] = field(default_factory=list)
    stalls: list[Stall] = field(default_factory=list)
    too_big: list[TooBig] = field(default_factory=list)
    open_ports: set[int] = field(default_factory=set)
    mtu: int | None = None
    """By the handshakes' MSS."""
    is_size_assumed: bool = False
    hop_limit: int | None = None
    """Of what its host sent. None until it is heard."""
    answers_echoes: bool = False
    rtt_s: float = 0.0
    tries: int = 0
    """Packets in a row that called for an answer, and have none yet."""
    _tries_s: list[float] = field(default_factory=list)
    _first_try_s: float = 0.0
    _is_overdue: bool = False
    _has_small: bool = False
    _last_was_small: bool = False

    def ask(self, now_s: float, ip_bytes: int, is_overdue: bool) -> None:
        """Only a packet whose answer can't be waiting on a delayed ACK makes silence `is_overdue`."""
        if not self.tries:
            self._first_try_s, self._is_overdue, self._has_small = now_s, False, False
        elif now_s - self._tries_s[-1] < _SAME_TRY_S:
            return
        self.tries += 1
        self._tries_s.append(now_s)
        if self.tries > _KEPT_TRIES:
            del self._tries_s[0]
        self._is_overdue |= is_overdue
        # A small packet proves nothing until a later try shows that it went unanswered.
        self._has_small |= self._last_was_small and self.tries > 1
        self._last_was_small = ip_bytes <= SMALL_BYTES

    def end_silence(self, now_s: float) -> None:
        if self.tries >= _FEWEST_TRIES and self._is_overdue and self.hop_limit is not None:
            # The last try may be the one that was answered, as may any within a round trip or so.
            failed_s = [at_s for at_s in self._tries_s[:-1] if at_s < now_s - 1.5 * self.rtt_s]
            tries = self.tries - len(self._tries_s) + len(failed_s)
            last_s = failed_s[-1] if failed_s else self._tries_s[0]
            if tries >= _FEWEST_TRIES and last_s - self._first_try_s >= max(_SHORTEST_SILENCE_S, self.rtt_s):
                self.silences.append(Silence(self._first_try_s, last_s, now_s, tries, self._has_small))
        self.tries = 0
        self._tries_s.clear()

    def time(self, now_s: float, sent_s: float, is_prompt: bool) -> None:
        if self.silences and sent_s < self.silences[-1].last_try_s:
            return
        (self.prompt_ms if is_prompt else self.loose_ms).add(now_s, sent_s, (now_s - sent_s) * 1000)
        if is_prompt or not self.prompt_ms:
            self.rtt_s += (now_s - sent_s - self.rtt_s) / (8 if self.rtt_s else 1)


@dataclass(slots=True, eq=False)
class HostPair:
    legs: tuple[HostLeg, HostLeg] = field(default_factory=lambda: (HostLeg(), HostLeg()))
    counts: Counts = field(default_factory=Counts)
    requests: Counter[int] = field(default_factory=Counter)
    """By size, to two digits. A request is what a client sends before its server speaks."""
    packets: int = 0
    last_s: float = math.inf
    pause: tuple[float, float] = (0.0, 0.0)
    """The start and length of the longest stop in steady traffic."""
    first_s: float = 0.0

    def see(self, now_s: float) -> None:
        if not self.packets:
            self.first_s = now_s
        elif (gap_s := now_s - self.last_s) > _QUIET_S and gap_s > self.pause[1]:
            usual_s = (self.last_s - self.first_s) / self.packets
            if self.packets > _BUSY_PACKETS and gap_s > _BUSY_PACKETS * usual_s:
                self.pause = self.last_s, gap_s
        self.packets += 1
        self.last_s = now_s

    def bins(self) -> list[Lows | Counts]:
        return [
            self.counts,
            *(each for leg in self.legs for each in (leg.prompt_ms, leg.loose_ms, leg.passed)),
        ]

    def findings(self) -> int:
        return sum(len(leg.silences) + len(leg.stalls) + len(leg.too_big) for leg in self.legs)

    def forget(self) -> None:
        """Frees what it holds, since its connections may outlive it."""
        self.counts, self.requests = Counts(), Counter()
        for leg in self.legs:
            leg.prompt_ms, leg.loose_ms, leg.passed = Lows(), Lows(), Lows()
            leg.silences, leg.stalls, leg.too_big = [], [], []
