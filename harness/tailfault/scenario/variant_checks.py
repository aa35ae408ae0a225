"""Complaints about builds, hedging and failover that could not be sent as they are written."""

from collections.abc import Iterator, Mapping, Sequence

from tailfault import units
from tailfault.errors import suggest
from tailfault.mitigations.copying import Copying
from tailfault.mitigations.failover import Failover
from tailfault.nodes.topology import Topology
from tailfault.records import call_name
from tailfault.scenario.builds import Build
from tailfault.settings import SettingError
from tailfault.workloads.destination import Destination, has_model
from tailfault.workloads.locustfile import Locustfile
from tailfault.workloads.pipeline import Pipeline
from tailfault.workloads.workload import Workload

Complaint = tuple[str, ...]
"""A message, and then the keys that lead to its place."""


def about_build(build: Build, workloads: Mapping[str, Workload], topology: Topology) -> Iterator[Complaint]:
    calls: dict[str, Workload] = {}
    for name, workload in workloads.items():
        if isinstance(workload, Locustfile):
            yield (f"{name} is a locustfile, whose users cannot be moved between builds; remove one",)
            return
        try:
            calls |= _calls(name, build.of(name, workload))
        except SettingError as error:
            yield (f"with these settings, {name} {error}",)
            return
    names = [call for name, workload in workloads.items() for call in workload.call_names(name)]
    for name, aim in build.workloads.items():
        if name not in names:
            yield f'there is no workload or stage "{name}"; {suggest(name, names)}', "workloads", name
        elif aim.model and name in calls and not has_model(calls[name]):
            yield f"{name} names no model", "workloads", name, "model"
    if build.node and build.node not in topology.nodes:
        yield f'there is no node "{build.node}"; {suggest(build.node, topology.nodes)}', "node"
    yield from _idle_settings(build, list(calls.values()), topology)


def about_copying(
    copying: Copying, workloads: Mapping[str, Workload], first: Build, topology: Topology
) -> Iterator[Complaint]:
    calls = []
    for name in copying.workloads or workloads:
        if name not in workloads:
            yield f'there is no workload "{name}"; {suggest(name, workloads)}', "workloads"
            continue
        if isinstance(workloads[name], Pipeline | Locustfile):
            kind = workloads[name].kind
            yield f"cannot copy the requests of {name}, a {kind}; list the others as workloads:", "workloads"
            continue
        try:
            call = copying.applied_to(first.of(name, workloads[name]))
        except SettingError as error:
            yield (f"with these settings, {name} {error}",)
            continue
        calls.append(call)
        if copying.after and copying.after >= call.timeout:
            timeout = units.DURATION.format(call.timeout)
            yield f"must be shorter than the timeout of {name}, which is {timeout}", "after"
        if isinstance(copying, Failover) and call.url and not (copying.url or copying.node or copying.model):
            yield (f"{name} has a url, so its standby needs one too; add standby: URL",)
    if calls:
        yield from _idle_settings(copying, calls, topology)


def _idle_settings(place: Destination, calls: Sequence[Workload], topology: Topology) -> Iterator[Complaint]:
    """One that changed nothing would leave two identical things to be compared."""
    simulated = any(call.url is None for call in calls)
    if place.simulator and not simulated:
        yield "is for the simulated server, and every workload here has a url", "simulator"
    if place.node and not simulated and not topology.disposable:
        yield "places a simulated server or a relay, and this lab needs neither for a url; remove it", "node"
    if place.model and not any(map(has_model, calls)):
        yield "no workload here names a model", "model"


def _calls(name: str, workload: Workload) -> Mapping[str, Workload]:
    if isinstance(workload, Pipeline):
        return {call_name(name, stage): call for stage, call in workload.stages.items()}
    return {name: workload}
