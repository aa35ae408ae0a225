"""Complaints that take a whole scenario to see: names that refer to nothing, and sections that clash."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from tailfault.errors import suggest
from tailfault.mitigations.copying import Copying
from tailfault.mitigations.throttle import Throttle
from tailfault.records import CONTROL
from tailfault.scenario.breaches import watched_limits
from tailfault.scenario.conditions import tried_against
from tailfault.scenario.slos import STREAM_METRICS, Slo
from tailfault.scenario.variant_checks import about_build, about_copying
from tailfault.workloads.workload import Workload

if TYPE_CHECKING:
    from tailfault.scenario.scenario import Scenario


def loose_ends(scenario: Scenario) -> Iterator[str]:
    for check in (
        _nodes,
        _faults,
        _pairs,
        _mitigations,
        _unsendable,
        _recorded,
        _conditions,
        _limits,
        _throttles,
    ):
        yield from check(scenario)


def _unknown(
    scenario: Scenario, what: str, name: str, choices: Collection[str], *keys: str | int
) -> Iterator[str]:
    if name not in choices:
        yield scenario.document.complaint(f'there is no {what} "{name}"; {suggest(name, choices)}', *keys)


def _nodes(scenario: Scenario) -> Iterator[str]:
    workers, nodes = scenario.outline.workers, scenario.topology.nodes
    for node in workers if isinstance(workers, dict) else ():
        if nodes:
            yield from _unknown(scenario, "node", node, nodes, "workers")
        else:
            yield scenario.document.complaint(
                f'this lab has no nodes, so no "{node}"; write a number', "workers"
            )
    for keys, node in scenario.outline.telemetry.named_nodes():
        yield from _unknown(scenario, "node", node, nodes, "telemetry", *keys)


def _faults(scenario: Scenario) -> Iterator[str]:
    document, topology = scenario.document, scenario.topology
    calls = [call for name, workload in scenario.workloads.items() for call in workload.call_names(name)]
    for name, fault in scenario.faults.items():
        place = ("faults", name)
        if name == CONTROL:
            yield document.complaint("that is the name of the condition with no fault; rename it", *place)
        if not (topology.links or topology.excuses):
            yield document.complaint("this lab has no link to put it on; use lab: two-site", *place)
            continue
        if fault.link not in topology.links:
            yield document.complaint(topology.no_link(fault.link), *place, "link")
        for match in fault.scope:
            if match.workload:
                yield from _unknown(scenario, "workload or stage", match.workload, calls, *place, "scope")
        for key, node in fault.named_nodes():
            yield from _unknown(scenario, "node", node, topology.nodes, *place, key)


def _pairs(scenario: Scenario) -> Iterator[str]:
    pairs = scenario.outline.pairs
    for position, pair in enumerate(pairs):
        for name in pair:
            yield from _unknown(scenario, "fault", name, scenario.faults, "pairs", position)
        if scenario.outline.schedule.timeline:
            problem = "pairs need a switchback; in a timeline, let the two faults' times overlap instead"
            yield scenario.document.complaint(problem, "pairs", position)
        elif set(pair) in map(set, pairs[:position]):
            yield scenario.document.complaint("this pair is listed already", "pairs", position)


def _mitigations(scenario: Scenario) -> Iterator[str]:
    document = scenario.document
    bases = [CONTROL, *(condition.name for condition in scenario.played if condition.is_plain)]
    for name, mitigation in scenario.mitigations.items():
        place = ("mitigations", name)
        if name in bases:
            yield document.complaint("a fault or the control has that name; rename it", *place)
        if not tried_against(mitigation, scenario.faults):
            yield document.complaint("suits none of the faults; name one with against:", *place)
        for base in mitigation.against:
            yield from _unknown(scenario, "fault or pair", base, bases, *place, "against")
        for key, node in mitigation.named_nodes():
            yield from _unknown(scenario, "node", node, scenario.topology.nodes, *place, key)
    for key in ("mitigations", "builds"):
        if getattr(scenario.outline, key) and scenario.outline.schedule.timeline:
            yield document.complaint("these are compared in a switchback; remove the timeline", key)


def _unsendable(scenario: Scenario) -> Iterator[str]:
    document, workloads, topology = scenario.document, scenario.workloads, scenario.topology
    builds = scenario.outline.builds
    if len(builds) == 1:
        yield document.complaint("names one, and it takes two to compare; add another", "builds")
    for name, build in builds.items():
        for message, *keys in about_build(build, workloads, topology):
            yield document.complaint(message, "builds", name, *keys)
    copying = {name: each for name, each in scenario.mitigations.items() if isinstance(each, Copying)}
    for name, mitigation in copying.items():
        for message, *keys in about_copying(mitigation, workloads, scenario.first_build, topology):
            yield document.complaint(message, "mitigations", name, *keys)
    labels = [*(f" on {name}" for name in builds), *(f" with {name}" for name in copying)]
    for name in {name + label for name in workloads for label in labels} & workloads.keys():
        yield document.complaint(
            "another workload goes by that name in some windows; rename it", "workloads", name
        )


def _recorded(scenario: Scenario) -> Iterator[str]:
    if recorded := scenario.outline.recorded:
        for message, *keys in recorded.misnamed(scenario.workloads):
            yield scenario.document.complaint(message, "recorded", *keys)


def _conditions(scenario: Scenario) -> Iterator[str]:
    for name, count in Counter(scenario.conditions).items():
        if count > 1 and name != CONTROL:
            yield scenario.document.complaint(
                f'two conditions would be called "{name}"; rename a fault', "faults"
            )
    for position, episode in enumerate(scenario.outline.schedule.timeline):
        place = ("schedule", "timeline", position, "fault")
        yield from _unknown(scenario, "fault", episode.fault, scenario.faults, *place)


def _limits(scenario: Scenario) -> Iterator[str]:
    workloads, conditions = scenario.workloads, scenario.conditions
    for position, limit in enumerate(scenario.outline.abort_if):
        if limit.workload is not None:
            yield from _unknown(
                scenario, "workload", limit.workload, workloads, "abort_if", position, "workload"
            )
    for position, slo in enumerate(scenario.outline.slos):
        yield from _unknown(scenario, "workload", slo.workload, workloads, "slos", position, "workload")
        for condition in slo.during:
            yield from _unknown(scenario, "condition", condition, conditions, "slos", position, "during")
        if workload := workloads.get(slo.workload):
            for key, problem in _unmeasurable(slo, workload):
                yield scenario.document.complaint(problem, "slos", position, key)


def _unmeasurable(slo: Slo, workload: Workload) -> Iterator[tuple[str, str]]:
    for metric in STREAM_METRICS:
        if getattr(slo, metric) and not workload.streams:
            yield metric, f"{slo.workload} does not stream; limit its latency instead"
    if slo.deadline_misses is not None and workload.deadline is None:
        yield "deadline_misses", f"{slo.workload} has no deadline; give it one, such as deadline: 100ms"


def _throttles(scenario: Scenario) -> Iterator[str]:
    """One that nothing could trigger would be reported as a fix that does not help."""
    for name, throttle in scenario.mitigations.items():
        if not (isinstance(throttle, Throttle) and (when := throttle.when)):
            continue
        place = ("mitigations", name, "when")
        if when.workload and when.workload not in scenario.workloads:
            yield from _unknown(scenario, "workload", when.workload, scenario.workloads, *place)
        elif not watched_limits(when, scenario.workloads, scenario.outline.slos):
            whose = f" for {when.workload}" if when.workload else ""
            lack = f"stream{whose} whose ttft" if when.ttft else f"SLO{whose} that"
            advice = "add one, or give a limit, as when: {latency: 50ms}"
            yield scenario.document.complaint(
                f"the scenario has no {lack} can be watched live; {advice}", *place
            )
