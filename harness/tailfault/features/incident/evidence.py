"""What any file from an incident comes down to. It holds no address and no payload."""

from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import Literal, NamedTuple

from tailfault.analysis.stats.arrays import Floats
from tailfault.inputs.files import require_within

MAX_READINGS = 2_000_000
MAX_SERIES = 100

Quantity = Literal["rtt_ms", "loss", "bits_per_s"]


@dataclass(frozen=True, eq=False)
class MeasuredSeries:
    """Readings in order of time. A round trip stands at the time when its probe was sent."""

    quantity: Quantity
    at_s: Floats
    values: Floats
    """Infinite for a probe that got no answer. A loss is a share, from 0 to 1. No reading is no entry."""
    label: str = ""
    """What tells it from the file's other series."""


@dataclass(frozen=True)
class PathEvent:
    kind: Literal["outage", "retransmissions", "too_big", "black_hole"]
    start_s: float
    end_s: float
    """When it was first known to be over, or the file's end."""
    end_known_s: float = 0.0
    """How much earlier it may really have ended, since a sender that backs off tests the path seldom."""
    mtu: int | None = None
    """As ICMP reported it, or the largest packet that was seen to pass a black hole."""
    mtu_below: int | None = None
    """The smallest packet that was seen not to pass."""
    share: float | None = None
    """Of the segments sent, those that were resent."""
    label: str = ""


class Carried(NamedTuple):
    """TCP's data on the path, both ways together."""

    at_s: Floats
    bytes_so_far: Floats


class CapturedLoad(NamedTuple):
    """The requests that a capture holds."""

    size_bytes: int
    per_s: float


@dataclass(frozen=True, eq=False)
class FileEvidence:
    kind: str
    """In words, such as "ping output"."""
    dated: bool
    """Its times are seconds since 1970. Else they are seconds since its own start."""
    start_s: float
    end_s: float
    series: tuple[MeasuredSeries, ...] = ()
    events: tuple[PathEvent, ...] = ()
    facts: str = ""
    """What it holds, in a sentence."""
    notes: tuple[str, ...] = ()
    """What was assumed, skipped or could not be told."""
    is_capacity: bool = False
    """Its rate is what the link could carry at each moment, and has no usual level to leave out."""
    lists_probes: bool = False
    """Each round trip is one probe's own, and no mean or stale reading."""
    carried: Carried | None = None
    load: CapturedLoad | None = None


@dataclass(frozen=True)
class Hints:
    """What the user said of a file that does not say it itself."""

    zone: tzinfo | None = None
    """For times that name none. Without it they are taken as UTC, and a note says so."""
    year: int | None = None
    interval_s: float | None = None
    """Between pings that have no timestamps."""
    quantity: Quantity | None = None
    unit: str | None = None
    interface: str | None = None
    """Whose link events count."""
    timeout_s: float | None = None
    """It places the timeouts to which a request log gives no start."""


def require_few_readings(count: int, place: Path | str) -> None:
    require_within(MAX_READINGS, count, "readings", place, advice="cut it to the incident")


def require_few_series(count: int, place: Path | str) -> None:
    require_within(MAX_SERIES, count, "series", place, advice="keep those of one path")
