"""What this machine can do, found by trying each thing in a scratch lab, and how to get what it can't."""

import dataclasses
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from tailfault.agent.changes import Step
from tailfault.errors import EnvironmentFailure
from tailfault.experiments.setup.lab import open_lab, start_agents
from tailfault.faults.fault import Fault
from tailfault.labs.lab import LiveLab
from tailfault.nodes.topology import Link
from tailfault.scenario.loading import scenario_from
from tailfault.scenario.plan import PlannedStep
from tailfault.scenario.scenario import Scenario
from tailfault.wording import counted

_ENOUGH_FILES = 16_384
_ONE_FOR_EACH_MECHANISM = (
    "mtu_mismatch",
    "queue_bloat",
    "link_flap",
    "protection_switch",
    "bulk_flood",
    "delay",
)
_MODULES = (
    "Load the kernel's modules (sudo modprobe -a nf_tables nfnetlink_queue nft_queue sch_tbf), or use your"
    " distribution's stock kernel."
)


class Capability(NamedTuple):
    subject: str
    works: bool
    detail: str
    needed: bool = False
    """The built-in lab depends on it."""


def examine() -> Iterator[Capability]:
    yield Capability("load alone (lab: none)", True, f"Python {sys.version.split()[0]} on {sys.platform}")
    yield from _resources()
    faults = {kind: {"kind": kind, "link": "wan"} for kind in _ONE_FOR_EACH_MECHANISM}
    workloads = {"unsent": {"kind": "http", "rate": "1/s"}}
    scenario = scenario_from({"lab": "two-site", "workloads": workloads, "faults": faults}, "doctor")
    try:
        with ExitStack() as stack:
            lab = open_lab(stack, scenario)
            yield Capability(
                "the two-site lab", True, f"TCP uses {lab.facts['congestion control']}", needed=True
            )
            yield from _faults(scenario, lab)
    except EnvironmentFailure as error:
        yield Capability("the two-site lab", False, str(error), needed=True)
    if sys.platform == "linux":
        is_root = os.geteuid() == 0
        yield Capability(
            "faults on netns nodes", is_root, "you are root" if is_root else "Run tailfault with sudo."
        )


def _resources() -> Iterator[Capability]:
    # A container may be held to fewer cores than the machine has.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    advice = "" if cores > 1 else ". Our own processes will delay each other; use two or more."
    yield Capability("CPU", cores > 1, f"{counted(cores, 'core')}{advice}")
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    enough = files == resource.RLIM_INFINITY or files >= _ENOUGH_FILES
    advice = "" if enough else ". Raise the hard limit (ulimit -Hn) for more requests in flight."
    yield Capability("open files", enough, f"up to {files:,}{advice}" if files > 0 else "no limit")


def _faults(scenario: Scenario, lab: LiveLab) -> Iterator[Capability]:
    wan = lab.topology.links["wan"]
    for kind, fault in scenario.faults.items():
        try:
            mechanism = _install(scenario, lab, wan, fault)
        except EnvironmentFailure as error:
            yield Capability(kind, False, f"{error}. {_MODULES}", needed=True)
            continue
        yield Capability(kind, True, f"delays by {mechanism}" if mechanism else "", needed=True)
        if kind == "delay" and mechanism != "netem":
            advice = "Not needed: the delay line stands in, for some CPU. Try sudo modprobe -a sch_netem ifb."
            yield Capability("netem", False, advice)
    try:
        _install(scenario, lab, dataclasses.replace(wan, disposable=False), scenario.faults["queue_bloat"])
    except EnvironmentFailure as error:
        yield Capability("queues on your own interfaces", False, str(error))
    else:
        yield Capability("queues on your own interfaces", True, "through an ifb; their qdiscs are left alone")


def _install(scenario: Scenario, lab: LiveLab, link: Link, fault: Fault) -> str | None:
    """Installs the fault and takes it out again. Returns what it would delay packets with."""
    steps = [
        PlannedStep(node, 0, Step(number, fault.kind, change, start_s, end_s))
        for number, (node, change, start_s, end_s) in enumerate(fault.changes(link, 1.5))
    ]
    with ExitStack() as stack:
        injector = start_agents(stack, scenario, lab, steps)
        return injector.prepare(steps, {}, 0).get(f"delay in {fault.kind}")
