"""Every change that a plan makes, by node, for people to read before they agree to it."""

from typing import NamedTuple

from tailfault.agent.changes import Change
from tailfault.faults.equivalents import equivalent
from tailfault.faults.fault import seconds
from tailfault.scenario.plan import Plan


class Line(NamedTuple):
    fault: str
    when: str
    """Within each of the fault's windows."""
    command: str


def changes_by_node(plan: Plan) -> dict[str, list[Line]]:
    spans: dict[tuple[str, str, Change], dict[tuple[float, float], None]] = {}
    for node, window, step in plan.steps:
        opening_s = plan.schedule.windows[window].start_s
        span = (round(step.start_s - opening_s, 6), round(step.end_s - opening_s, 6))
        spans.setdefault((node, step.fault, step.change), {})[span] = None
    order = {name: position for position, name in enumerate(plan.faults)}
    listing: dict[str, list[Line]] = {}
    for (node, fault, change), times in sorted(spans.items(), key=lambda entry: order[entry[0][1]]):
        (start_s, end_s), *later = times
        when = f"{seconds(start_s) if start_s else 0} to {seconds(end_s)}" + (
            f" and {len(later)} more" if later else ""
        )
        listing.setdefault(node, []).append(Line(fault, when, equivalent(change)))
    return listing
