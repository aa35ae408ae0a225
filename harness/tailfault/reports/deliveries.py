"""How far each fault was shown to have happened, gathered over its windows."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tailfault.analysis.model.summary import Analysis
from tailfault.store.model import FaultInfo


@dataclass(frozen=True)
class Confirmation:
    name: str
    fault: FaultInfo
    planned: int
    confirmed: int
    packets: dict[str, int]
    """By workload; empty where nothing was counted."""
    problems: dict[str, int]
    """In how many windows each arose."""


def confirmations(analysis: Analysis) -> list[Confirmation]:
    """None for an imported run, whose faults no agent saw."""
    run = analysis.summary.run
    if run.origin:
        return []
    by_window = {(delivery.fault, delivery.window): delivery for delivery in analysis.deliveries}
    completed = analysis.summary.ending.how == "completed"
    unreported = "no agent reported" + ("" if completed else " before the run ended")
    windows = defaultdict(list)
    for window in run.windows:
        for name in window.faults:
            windows[name].append(window.index)
    gathered = []
    for name, fault in run.faults.items():
        if fault.parts:
            continue
        planned = [by_window.get((name, index)) for index in windows[name]]
        packets: defaultdict[str, int] = defaultdict(int)
        problems: Counter[str] = Counter()
        for delivery in planned:
            if delivery is None:
                problems[unreported] += 1
                continue
            if not delivery.confirmed:
                problems[delivery.problem or "not confirmed"] += 1
            for workload, met in delivery.packets.items():
                packets[workload] += met
        confirmed = len(planned) - problems.total()
        gathered.append(Confirmation(name, fault, len(planned), confirmed, dict(packets), dict(problems)))
    return gathered
