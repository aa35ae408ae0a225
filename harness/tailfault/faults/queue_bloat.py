"""A deep buffer at a bottleneck, kept full, so that every packet waits in it."""

from pydantic import Field

from tailfault.faults.fault import USUAL_BITS_PER_S, Fault, Timed, bit_rate, seconds
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import BitsPerSecond, PositiveSeconds, SettingError

_USUAL_BUFFER_S = 0.2
_MOST_BYTES = 100e6
_LEAST_BYTES = 20_000
# The filler leaves this much of the buffer to the workloads, so that they wait and are not dropped.
_HEADROOM = 1.5


class QueueBloat(Fault):
    kind: str = "queue_bloat"
    direction: Direction = "forward"
    buffer: PositiveSeconds | None = Field(None, le=10)
    """The queue's depth, as time at the bottleneck's rate, which must come to between 20 kB and 100 MB. By
    default 200ms, or a third of the window if that is less."""
    rate: BitsPerSecond | None = None
    """The bottleneck's rate. By default the link's, or 100Mbit/s if that is not known."""
    filler: bool = True
    """Whether tailfault keeps the queue full. With `false`, fill it yourself with a `bulk_flood`."""

    def shortest_window_s(self) -> float:
        return 3 * self.buffer if self.buffer and self.filler else 0.0

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        buffer_s, bits_per_s = self._buffer_s(window_s), self._bits_per_s(link)
        depth = int(buffer_s * bits_per_s / 8)
        if not _LEAST_BYTES <= depth <= _MOST_BYTES:
            raise SettingError(
                f"{seconds(buffer_s)} at {bit_rate(bits_per_s)} is {depth:,} bytes, and a buffer must be"
                " 20 kB to 100 MB; change the buffer or the rate"
            )
        if self.filler:
            filler = {"standing_bytes": depth, "drain_s": _HEADROOM * buffer_s}
            return self.at_ports(link, self.queue(link, bits_per_s, depth * _HEADROOM, **filler), 0, window_s)
        queue = self.queue(link, bits_per_s, depth)
        return self.at_ports(link, queue, 0, window_s)

    def describe(self, link: Link, window_s: float) -> str:
        what = "standing queue" if self.filler else "buffer, with no filler,"
        rate = bit_rate(self._bits_per_s(link))
        return f"a {seconds(self._buffer_s(window_s))} {what} at {rate}, {self.way()}"

    def _buffer_s(self, window_s: float) -> float:
        return self.buffer or min(_USUAL_BUFFER_S, window_s / 3)

    def _bits_per_s(self, link: Link) -> float:
        return self.rate or link.bits_per_s or USUAL_BITS_PER_S
