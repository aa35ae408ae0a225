"""What a plan can and cannot show, said before the time is spent."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tailfault import units
from tailfault.analysis import power
from tailfault.records import CONTROL
from tailfault.scenario.scenario import Scenario
from tailfault.scenario.schedule import Schedule
from tailfault.store.model import FaultInfo, Objective, WorkloadInfo
from tailfault.workloads.traffic import Traffic

_BUSY_LINK = 0.8


def detection(
    schedule: Schedule, workloads: Mapping[str, WorkloadInfo], faults: Mapping[str, FaultInfo]
) -> str:
    blocks, window_s = schedule.settings.blocks, schedule.settings.window
    if schedule.mode == "steady":
        return "With no fault there is nothing to attribute: this run measures percentiles and judges SLOs."
    if blocks is None or window_s is None:
        return "A timeline can show that a fault coincided with a slow tail, never that it caused one."
    slowest_rps = min(workload.offered_rps for workload in workloads.values())
    return power.detectable(blocks, len(workloads) * len(faults), slowest_rps * window_s, window_s)


def about(
    scenario: Scenario, schedule: Schedule, traffic: Mapping[str, Traffic], objectives: Sequence[Objective]
) -> Iterator[str]:
    for name in scenario.faults:
        if name not in scenario.conditions:
            yield f"The timeline never plays {name}."
    offered = (
        sum(8 * each.request_bytes * len(each.due_s) for each in traffic.values()) / schedule.grid.duration_s
    )
    for name in dict.fromkeys(fault.link for fault in scenario.faults.values()):
        capacity = scenario.topology.links[name].bits_per_s
        if capacity and offered > _BUSY_LINK * capacity:
            yield (
                f"The requests alone are {units.BIT_RATE.format(offered, 3)}, and {name} carries"
                f" {units.BIT_RATE.format(capacity, 3)}: expect queues with no fault at all."
            )
    yield from dict.fromkeys(_undecidable(schedule, traffic, objectives))


def _undecidable(
    schedule: Schedule, traffic: Mapping[str, Traffic], objectives: Sequence[Objective]
) -> Iterator[str]:
    for objective in objectives:
        if objective.percentile is None:
            what, floor = str(objective.metric), power.share_floor(objective.limit)
        else:
            what, floor = (
                f"{objective.metric} p{objective.percentile:g}",
                power.sample_floor(objective.percentile),
            )
        samples = {name: _samples(schedule, traffic[objective.workload], name) for name in objective.during}
        short = [name for name, count in samples.items() if count < floor]
        if short:
            yield (
                f"The SLO on {objective.workload} {what} cannot pass during {', '.join(short)}: it needs"
                f" {floor:,} requests and will have {min(samples.values()):,}. Lengthen the run."
            )


def _samples(schedule: Schedule, traffic: Traffic, condition: str) -> int:
    def between(start_s: float, end_s: float) -> int:
        return int(np.diff(np.searchsorted(traffic.due_s, [start_s, end_s]))[0])

    if schedule.mode == "timeline" and condition == CONTROL:
        faulted = sum(between(window.start_s, window.washout_end_s) for window in schedule.windows)
        return max(0, between(schedule.grid.warmup_s, schedule.grid.duration_s) - faulted)
    return sum(between(each.start_s, each.end_s) for each in schedule.windows if each.condition == condition)
