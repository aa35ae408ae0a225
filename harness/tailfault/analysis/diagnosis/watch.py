"""What the agents, captures and servers read, without a fault and with it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tailfault.analysis.arrays import Floats, Span
from tailfault.analysis.diagnosis.symptoms import UNKNOWN, Change
from tailfault.analysis.percentiles import median_of_known
from tailfault.analysis.readings import Readings, Spans
from tailfault.series import CAPTURE, MEANINGS
from tailfault.store.model import Layout

SERIES = (
    *("queue_ms", "drops", "ecn_marks", "link_use", "link_up", "sent_bytes", "pause_frames"),
    *("tcp_retransmits", "tcp_timeouts", "resent_full_size", "resent_small", "too_big", "icmp_unreachable"),
    *("cpu_throttled_ms", "server_waiting", "kv_cache_use"),
)
_OF_NODES = ("tcp_retransmits", "tcp_timeouts")
_BUSY_BYTES_PER_S = 2000


@dataclass(frozen=True)
class Watch:
    readings: Sequence[Readings]
    layout: Layout

    def series(
        self,
        control: Sequence[Span],
        fault: Sequence[Span],
        waiting: tuple[Floats, Floats],
        far_end_only: bool,
    ) -> dict[str, Change]:
        """A queue is read while the tail was `waiting`, since a window's mean hides a brief one."""
        found = {}
        for name in SERIES:
            spans: tuple[Spans, Spans] = waiting if name == "queue_ms" else (control, fault)
            sources = [each for each in self.readings if each.series == name]
            if name in _OF_NODES:
                sources = [each for each in sources if self._may_be_ours(each.source, far_end_only)]
            if changes := _changes(sources, *spans):
                pick = min if name == "link_up" else max
                found[name] = pick(changes, key=lambda change: change.rise)
        return found

    def detour(self, control: Sequence[Span], fault: Sequence[Span]) -> Change:
        ports = _changes((each for each in self.readings if each.series == "sent_bytes"), control, fault)
        woken = [
            port
            for port in ports
            if port.fault > max(10 * port.control, _BUSY_BYTES_PER_S)
            and any(-other.rise > port.rise / 2 for other in ports)
        ]
        return max(woken, key=lambda port: port.rise, default=UNKNOWN)

    def _may_be_ours(self, node: str, far_end_only: bool) -> bool:
        """A node counts every connection's resends, so those of a bystander such as a flood are left out."""
        if node.startswith(f"{CAPTURE} "):
            return False
        if node == self.layout.services:
            return True
        if node == self.layout.generators:
            return not far_end_only
        return self.layout.services is None


def _changes(sources: Iterable[Readings], control: Spans, fault: Spans) -> list[Change]:
    changes = (Change(_level(each, control), _level(each, fault), each.source) for each in sources)
    return [change for change in changes if change.known]


def _level(readings: Readings, spans: Spans) -> float:
    """That of the median span, since what one fault left behind can spill into a window of another."""
    levels = readings.rate(spans) if MEANINGS[readings.series].counter else readings.mean(spans)
    if readings.series == "queue_ms":
        # A packet waits for the queue that it finds, however soon that drains behind it.
        levels = np.fmax(levels, readings.highest(spans))
    return median_of_known(levels)
