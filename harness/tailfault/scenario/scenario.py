"""A scenario file as validated, frozen objects whose names all refer to something."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tailfault.errors import BadInput, suggest
from tailfault.faults.fault import Fault
from tailfault.faults.kinds import FAULT_KINDS
from tailfault.labs.kinds import LAB_KINDS
from tailfault.labs.lab import Lab, NoLab
from tailfault.mitigations.copying import Copying
from tailfault.mitigations.kinds import MITIGATION_KINDS
from tailfault.mitigations.mitigation import Mitigation
from tailfault.nodes.topology import Topology
from tailfault.records import CONTROL
from tailfault.scenario.builds import Build
from tailfault.scenario.conditions import Condition, switched_on, tried_against
from tailfault.scenario.document import Document, read_document
from tailfault.scenario.path_limits import PathLimits
from tailfault.scenario.recorded import Recorded
from tailfault.scenario.schedule import ScheduleSettings
from tailfault.scenario.slos import STREAM_METRICS, AbortLimit, Slo
from tailfault.scenario.telemetry import Telemetry
from tailfault.scenario.validation import validate, validate_kind
from tailfault.scenario.variant_checks import about_build, about_copying
from tailfault.scenario.workers import Workers, with_workers
from tailfault.settings import ONE_OR_MORE, Multiple, Name, Settings
from tailfault.shipped import Shelf
from tailfault.sim.settings import SimulatorSettings
from tailfault.workloads.kinds import WORKLOAD_KINDS
from tailfault.workloads.workload import Workload

VERSION = 1
MAX_SEED = 2**53 - 1

_USUAL_LAB = "two-site"

Kind = TypeVar("Kind", bound=Settings)


def _two_faults(given: object) -> object:
    if not isinstance(given, list | tuple) or len(given) != 2 or given[0] == given[1]:
        raise ValueError("a pair is two different faults; write pairs: [[flood, fibre-cut]]")
    return given


class Outline(Settings):
    """The top-level keys. Labs, workloads and faults are checked afterwards, each by its own kind."""

    version: int = VERSION
    name: Name | None = None
    seed: int | None = Field(None, ge=0, le=MAX_SEED)
    lab: Any = _USUAL_LAB
    load: Multiple = 1.0
    workers: Workers = 1
    workloads: dict[Name, Any] = Field(min_length=1, max_length=50)
    faults: dict[Name, Any] = Field({}, max_length=100)
    pairs: tuple[Annotated[tuple[str, str], BeforeValidator(_two_faults)], ...] = Field((), max_length=50)
    mitigations: dict[Name, Any] = Field({}, max_length=20)
    builds: dict[Name, Build] = Field({}, max_length=4)
    schedule: ScheduleSettings = ScheduleSettings()
    slos: tuple[Slo, ...] = ()
    abort_if: Annotated[tuple[AbortLimit, ...], ONE_OR_MORE] = ()
    path: PathLimits | None = None
    recorded: Recorded | None = None
    simulator: SimulatorSettings = SimulatorSettings()
    telemetry: Telemetry = Telemetry()

    @model_validator(mode="before")
    @classmethod
    def _without_empty_sections(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A section whose entries are all commented out reads as null."""
        return {key: value for key, value in given.items() if value is not None or key == "lab"}

    @field_validator("version")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version != VERSION:
            raise ValueError(f"this tailfault reads version {VERSION}; write that, or upgrade tailfault")
        return version


@dataclass(frozen=True)
class Scenario:
    name: str
    outline: Outline
    lab: Lab
    topology: Topology
    workloads: Mapping[str, Workload]
    faults: Mapping[str, Fault]
    document: Document
    mitigations: Mapping[str, Mitigation]

    @property
    def played(self) -> list[Condition]:
        """Every condition but the control."""
        timeline = self.outline.schedule.timeline
        used = {episode.fault for episode in timeline} if timeline else self.faults
        faults = {name: fault for name, fault in self.faults.items() if name in used}
        return switched_on(faults, self.outline.pairs, self.mitigations, list(self.outline.builds))

    @property
    def conditions(self) -> list[str]:
        return [CONTROL, *(condition.name for condition in self.played)]

    @property
    def first_build(self) -> Build:
        """Without `builds`, one that changes nothing."""
        return next(iter(self.outline.builds.values()), Build())

    def section_of(self, name: str) -> str:
        """The top-level key under which a fault or a mitigation is written."""
        return "mitigations" if name in self.mitigations else "faults"

    def varied(self, **sections: Any) -> "Scenario":
        """With these top-level keys replaced, as they would be written in its file. Raises BadInput."""
        document = self.document
        return scenario_in(Document({**document.data, **sections}, document.keys, document.places), self.name)


def load_scenario(path: Path) -> Scenario:
    return scenario_in(read_document(path), path.stem)


def scenario_in(document: Document, usual_name: str) -> Scenario:
    outline = validate(Outline, document)
    lab = _lab(document)
    complaints: list[str] = []
    workloads = _section(WORKLOAD_KINDS, "workloads", document, complaints)
    faults = _section(FAULT_KINDS, "faults", document, complaints)
    mitigations = _section(MITIGATION_KINDS, "mitigations", document, complaints)
    topology = with_workers(lab.topology(), outline.workers)
    scenario = Scenario(
        outline.name or usual_name, outline, lab, topology, workloads, faults, document, mitigations
    )
    complaints = complaints or list(_loose_ends(scenario))
    if complaints:
        raise BadInput("\n".join(complaints))
    return scenario


def load_lab(path: Path) -> Lab:
    """The lab alone: a node must be recoverable even when the workloads' files are gone."""
    return _lab(read_document(path))


def _lab(scenario: Document) -> Lab:
    document = Document(scenario.data.get("lab", _USUAL_LAB), ("lab",), scenario.places)
    return NoLab() if document.data in ("none", "None") else validate_kind(LAB_KINDS, "labs", document)


def _section(
    kinds: Mapping[str, type[Kind]], shelf: Shelf, document: Document, complaints: list[str]
) -> dict[str, Kind]:
    entries = {}
    for name in document.data.get(shelf) or {}:
        try:
            entries[name] = validate_kind(kinds, shelf, document[shelf][name])
        except BadInput as error:
            complaints.append(str(error))
    return entries


def _loose_ends(scenario: Scenario) -> Iterator[str]:
    """Complaints about names that refer to nothing."""
    document, topology = scenario.document, scenario.topology

    def unknown(what: str, name: str, choices: Iterable[str], *keys: str | int) -> Iterator[str]:
        if name not in choices:
            yield document.complaint(f'there is no {what} "{name}"; {suggest(name, choices)}', *keys)

    workers = scenario.outline.workers
    for node in workers if isinstance(workers, dict) else ():
        if topology.nodes:
            yield from unknown("node", node, topology.nodes, "workers")
        else:
            yield document.complaint(f'this lab has no nodes, so no "{node}"; write a number', "workers")
    for keys, node in scenario.outline.telemetry.named_nodes():
        yield from unknown("node", node, topology.nodes, "telemetry", *keys)
    for name, fault in scenario.faults.items():
        if name == CONTROL:
            yield document.complaint(
                "that is the name of the condition with no fault; rename it", "faults", name
            )
        if not topology.links:
            yield document.complaint("this lab has no link to put it on; use lab: two-site", "faults", name)
            continue
        yield from unknown("link", fault.link, topology.links, "faults", name, "link")
        calls = [call for each, workload in scenario.workloads.items() for call in workload.call_names(each)]
        for match in [match for match in fault.scope if match.workload]:
            yield from unknown("workload or stage", str(match.workload), calls, "faults", name, "scope")
        for key, node in fault.named_nodes():
            yield from unknown("node", node, topology.nodes, "faults", name, key)
    for position, pair in enumerate(scenario.outline.pairs):
        for name in pair:
            yield from unknown("fault", name, scenario.faults, "pairs", position)
        if problem := _unpairable(scenario, position):
            yield document.complaint(problem, "pairs", position)
    bases = [CONTROL, *(condition.name for condition in scenario.played if condition.is_plain)]
    for name, mitigation in scenario.mitigations.items():
        if name in bases:
            yield document.complaint("a fault or the control has that name; rename it", "mitigations", name)
        if not tried_against(mitigation, scenario.faults):
            yield document.complaint("suits none of the faults; name one with against:", "mitigations", name)
        for base in mitigation.against:
            yield from unknown("fault or pair", base, bases, "mitigations", name, "against")
        for key, node in mitigation.named_nodes():
            yield from unknown("node", node, topology.nodes, "mitigations", name, key)
    for key in [key for key in ("mitigations", "builds") if getattr(scenario.outline, key)]:
        if scenario.outline.schedule.timeline:
            yield document.complaint("these are compared in a switchback; remove the timeline", key)
    yield from _unsendable(scenario)
    if recorded := scenario.outline.recorded:
        for message, *at in recorded.misnamed(scenario.workloads):
            yield document.complaint(message, "recorded", *at)
    for name in {name for name in scenario.conditions if scenario.conditions.count(name) > 1} - {CONTROL}:
        yield document.complaint(f'two conditions would be called "{name}"; rename a fault', "faults")
    for position, episode in enumerate(scenario.outline.schedule.timeline):
        yield from unknown("fault", episode.fault, scenario.faults, "schedule", "timeline", position, "fault")
    for position, limit in enumerate(scenario.outline.abort_if):
        if limit.workload is not None:
            yield from unknown(
                "workload", limit.workload, scenario.workloads, "abort_if", position, "workload"
            )
    for position, slo in enumerate(scenario.outline.slos):
        yield from unknown("workload", slo.workload, scenario.workloads, "slos", position, "workload")
        for condition in slo.during:
            yield from unknown("condition", condition, scenario.conditions, "slos", position, "during")
        if workload := scenario.workloads.get(slo.workload):
            for key, problem in _unmeasurable(slo, workload):
                yield document.complaint(problem, "slos", position, key)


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


def _unpairable(scenario: Scenario, position: int) -> str | None:
    *earlier, pair = scenario.outline.pairs[: position + 1]
    if scenario.outline.schedule.timeline:
        return "pairs need a switchback; in a timeline, let the two faults' times overlap instead"
    if set(pair) in map(set, earlier):
        return "this pair is listed already"
    return None


def _unmeasurable(slo: Slo, workload: Workload) -> Iterator[tuple[str, str]]:
    for metric in STREAM_METRICS:
        if getattr(slo, metric) and not workload.streams:
            yield metric, f"{slo.workload} does not stream; limit its latency instead"
    if slo.deadline_misses is not None and workload.deadline is None:
        yield "deadline_misses", f"{slo.workload} has no deadline; give it one, such as deadline: 100ms"
