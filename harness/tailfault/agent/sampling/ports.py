"""What a port's counters and queues say of it. Pure: the sampler does the reading.

A port's queues are the device's own and those of our lanes. A netem holds packets on purpose and a fault's
netem drops them on purpose, so neither is evidence of a queue.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tailfault.agent.kernel.class_tree import INFERENCE
from tailfault.agent.kernel.links import DeviceState
from tailfault.agent.kernel.qdiscs import Qdisc


@dataclass(frozen=True)
class PortState:
    at_s: float
    device: DeviceState
    qdiscs: Sequence[Qdisc]
    """All of the device's, for its outgoing port."""
    lanes: Sequence[Qdisc]
    """The tbf of each of our lanes at this port."""
    in_lanes: Sequence[Qdisc] = ()
    """What a mitigation has put beneath those."""


def port_readings(
    before: PortState | None, now: PortState, ingress: bool, line_bytes_per_s: float | None
) -> dict[str, float]:
    """`line_bytes_per_s` is the link's rate, if that is known. What cannot be told is left out."""
    root = _root(now)
    queues = [*now.lanes, *([root] if root else [])]
    readings: dict[str, float | None] = {
        "link_up": int(now.device.has_link),
        "sent_bytes": _carried(now, ingress),
        "drops": (now.device.lost_in if ingress else now.device.lost_out) + sum(q.drops for q in queues),
        "link_use": _use(before, now, ingress, line_bytes_per_s) if before else None,
    }
    marks = [qdisc.ecn_marks for qdisc in (*now.qdiscs, *now.in_lanes) if qdisc.ecn_marks is not None]
    readings["ecn_marks"] = sum(marks) if marks else None
    if any(qdisc.kind == "netem" for qdisc in now.qdiscs):
        root, queues = None, list(now.lanes)
    if queues:
        readings["backlog_bytes"] = sum(queue.backlog_bytes for queue in queues)
        own_s = _wait_s(before, now, root, line_bytes_per_s) if root else 0.0
        # A packet goes through one lane at most, and then through the device's own queue.
        lane_s = max((lane.backlog_bytes / (lane.bytes_per_s or 1) for lane in now.lanes), default=0.0)
        readings["queue_ms"] = None if own_s is None else round((own_s + lane_s) * 1e3, 3)
        readings["class_queue_ms"] = _class_wait_ms(before, now) if before else None
    return {series: value for series, value in readings.items() if value is not None}


def _class_wait_ms(before: PortState, now: PortState) -> float | None:
    """`queue_ms` is of all that waits; this is of a service class alone, while packets go through it."""
    sent = {leaf.index: leaf.sent_bytes for leaf in _service_classes(before)}
    rates = {root.index: root.bytes_per_s for root in (*now.lanes, _root(now)) if root}
    waits_s = [
        leaf.backlog_bytes / rate
        for leaf in _service_classes(now)
        if (rate := rates.get(leaf.index)) and leaf.sent_bytes > sent.get(leaf.index, 0)
    ]
    return round(sum(waits_s) * 1e3, 3) if waits_s else None


def _service_classes(state: PortState) -> list[Qdisc]:
    return [qdisc for qdisc in (*state.qdiscs, *state.in_lanes) if qdisc.parent == INFERENCE]


def _root(state: PortState) -> Qdisc | None:
    return next((qdisc for qdisc in state.qdiscs if qdisc.is_root), None)


def _carried(state: PortState, ingress: bool) -> int:
    return state.device.received_bytes if ingress else state.device.sent_bytes


def _wait_s(
    before: PortState | None, now: PortState, root: Qdisc, line_bytes_per_s: float | None
) -> float | None:
    """A queue that stood at both samples drains as fast as it was seen to, whatever the line could do."""
    if not root.backlog_bytes:
        return 0.0
    earlier, rate = _root(before) if before else None, root.bytes_per_s or line_bytes_per_s
    if before and earlier and earlier.backlog_bytes and not root.bytes_per_s:
        rate = (root.sent_bytes - earlier.sent_bytes) / (now.at_s - before.at_s)
    return root.backlog_bytes / rate if rate and rate > 0 else None


def _use(before: PortState, now: PortState, ingress: bool, line_bytes_per_s: float | None) -> float | None:
    """That of the fullest bottleneck. If a rate changed between the samples, the higher one counts."""
    shaped = [root.bytes_per_s for root in (_root(before), _root(now)) if root and root.bytes_per_s]
    flows = [(_carried(now, ingress) - _carried(before, ingress), max(shaped, default=line_bytes_per_s))]
    flows += [
        (new.sent_bytes - old.sent_bytes, max(new.bytes_per_s or 0, old.bytes_per_s or 0))
        for old, new in zip(before.lanes, now.lanes)
        if new.sent_bytes > old.sent_bytes
    ]
    shares = [moved / (now.at_s - before.at_s) / rate for moved, rate in flows if rate and moved >= 0]
    return round(min(1.0, max(shares)), 4) if shares else None
