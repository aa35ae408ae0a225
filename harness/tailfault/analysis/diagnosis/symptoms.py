"""All that a diagnosis may know: quantities without a fault and with it. Nothing here says which fault."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

RoundTripOf = Literal["sockets", "uploads", "handshakes"]


class Change(NamedTuple):
    """NaN is "not measured", and makes every comparison false."""

    control: float = math.nan
    fault: float = math.nan
    where: str | None = None

    @classmethod
    def of(cls, both: Sequence[float]) -> "Change":
        control, fault = both
        return cls(control, fault)

    @property
    def known(self) -> bool:
        return not math.isnan(self.rise)

    @property
    def rise(self) -> float:
        return self.fault - self.control

    @property
    def gain(self) -> float:
        """The rise, or 0 if there was none or it is not known."""
        return self.rise if self.rise > 0 else 0.0

    def leapt(self, by: float = 0) -> bool:
        """It more than doubled, and rose by more than `by`."""
        return self.rise > by and self.fault > 2 * self.control


UNKNOWN = Change()


@dataclass(frozen=True)
class Symptoms:
    """Times are in milliseconds, and are means over the *tail*: the requests around the blamed percentile."""

    wait: Literal["latency", "ttft", "tpot", "max_gap"]
    time: Change
    tail_per_s: float = 1
    """How many requests a second the tail stands for."""
    span_s: float = 1
    """The usual length of a span with the fault."""
    stages: int = 1
    relayed: bool = False

    send_lag: Change = UNKNOWN
    transfer: Change = UNKNOWN
    """Connecting, uploading and, unless it is a stream, receiving."""
    first_byte: Change = UNKNOWN
    server: Change = UNKNOWN
    rtt: Change = UNKNOWN
    rtt_of: RoundTripOf = "sockets"
    """Where theirs is absent or stale, `rtt` is the usual time until an upload's ACK, or to connect."""
    fastest_nearby: Change = UNKNOWN
    """The time of the fastest request that was due about when one of the tail was."""
    resent: Change = UNKNOWN
    timed_out: Change = UNKNOWN
    """The shares of the tail that resent a segment, and that waited for a retransmit timer."""
    probe_wait: Change = UNKNOWN
    """The time that uploads stalled until a loss probe resent them, which is not in `timed_out`."""

    retransmits: Change = UNKNOWN
    """For each request. This and the next four are of all requests, not only of the tail."""
    handshake: Change = UNKNOWN
    failed: Change = UNKNOWN
    refused: Change = UNKNOWN
    """The share answered with 429 or 503."""
    large_alone_stall: bool = False
    """Nearly every new connection opened promptly, and then stalled on a request of several packets."""

    series: Mapping[str, Change] = field(default_factory=dict)
    """Each from the source where it moved most: a gauge's mean, or a counter's rate."""
    detour: Change = UNKNOWN
    """The bytes a second of a port that was all but idle, and took over what another stopped sending."""

    def __getitem__(self, series: str) -> Change:
        return self.series.get(series, UNKNOWN)

    @property
    def link_went_down(self) -> bool:
        return self["link_up"].rise < -0.01

    @property
    def queue_overflowed(self) -> bool:
        return self["drops"].leapt(1) and self["link_use"].fault > 0.7
