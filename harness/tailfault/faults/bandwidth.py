"""A cap on the link's rate, with an ordinary buffer before it."""

from pydantic import Field

from tailfault.faults.fault import LEAST_BUFFER_BYTES, USUAL_BITS_PER_S, Fault, Timed, bit_rate, seconds
from tailfault.nodes.topology import Direction, Link
from tailfault.settings import BitsPerSecond, PositiveSeconds, SettingError


class Bandwidth(Fault):
    kind: str = "bandwidth"
    direction: Direction = "forward"
    rate: BitsPerSecond | None = None
    """The cap. By default a tenth of the link's rate, or 10Mbit/s if that is not known."""
    buffer: PositiveSeconds = Field(0.05, le=1)
    """The depth of the queue before the cap, as time at that rate. It holds at least 30 kB; `plan` gives the
    real depth."""

    def changes(self, link: Link, window_s: float) -> list[Timed]:
        bits_per_s = self._bits_per_s(link)
        if link.bits_per_s and bits_per_s >= link.bits_per_s:
            raise SettingError(f"is no cap on a link of {bit_rate(link.bits_per_s)}; go lower", "rate")
        limit_bytes = bits_per_s / 8 * self._buffer_s(link)
        return self.at_ports(link, self.queue(link, bits_per_s, limit_bytes), 0, window_s)

    def describe(self, link: Link, window_s: float) -> str:
        rate, depth = bit_rate(self._bits_per_s(link)), seconds(self._buffer_s(link))
        return f"a cap of {rate} with a {depth} buffer, {self.way()}"

    def _buffer_s(self, link: Link) -> float:
        return max(self.buffer, 8 * LEAST_BUFFER_BYTES / self._bits_per_s(link))

    def _bits_per_s(self, link: Link) -> float:
        return self.rate or (link.bits_per_s or USUAL_BITS_PER_S) / 10
