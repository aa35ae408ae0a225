"""Has the real agents play faults in a lab while the probes of `wire_probe.py` watch the packets."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.bench.wire_probe import PORT
from tailfault.agent.changes import Selector, Step
from tailfault.analysis.stats.arrays import Floats
from tailfault.experiments.agents.injector import Injector
from tailfault.faults.kinds import FAULT_KINDS
from tailfault.labs.lab import LiveLab
from tailfault.nodes.node import LocalNode
from tailfault.records import Sample
from tailfault.scenario.plan import PlannedStep
from tailfault.store.model import Delivery

_PROBE = Path(__file__).with_name("wire_probe.py")
_LEAD_S, _POLL_S, _PATIENCE_S = 0.3, 0.1, 30.0

Probe = tuple[str, Mapping[str, object]]
"""A node, and an order for `wire_probe.py` there."""


class Window(NamedTuple):
    name: str
    fault: Mapping[str, object]
    """Its settings, as in a scenario. It is on the link `wan`."""
    start_s: float
    length_s: float


@dataclass(frozen=True)
class Played:
    results: list[Any]
    """One for each probe."""
    deliveries: list[Delivery]
    samples: list[Sample]
    facts: Mapping[str, str]


@dataclass(frozen=True)
class Passage:
    """Each datagram that reached the link, in order. One that never came out has infinite transit."""

    entered_s: Floats
    transit_s: Floats

    @classmethod
    def between(cls, before: Mapping[str, Any], after: Mapping[str, Any]) -> "Passage":
        """From the results of two witnesses."""
        if before["overlooked"] or after["overlooked"]:
            raise RuntimeError("a witness could not keep up; run it as root, on an idle machine")
        left_s = dict(zip(after["numbers"], after["times_s"], strict=True))
        entered_s = np.array(before["times_s"])
        return cls(entered_s, np.array([left_s.get(each, np.inf) for each in before["numbers"]]) - entered_s)

    def during(self, start_s: float, end_s: float) -> "Passage":
        inside = (self.entered_s >= start_s) & (self.entered_s < end_s)
        return Passage(self.entered_s[inside], self.transit_s[inside])


def play(lab: LiveLab, windows: Sequence[Window], probes: Sequence[Probe]) -> Played:
    steps = _steps(lab, windows)
    injector = Injector(lab, steps)
    with ExitStack() as stack:
        stack.callback(injector.heal_or_raise)
        injector.launch()
        injector.greet()
        facts = injector.prepare(steps, {"probe": Selector(None, PORT)}, seed=1)
        running = [_start(stack, lab, *probe) for probe in probes]
        zero = time.monotonic() + _LEAD_S
        injector.start(zero)
        for process in running:
            print(zero, file=process.stdin, flush=True)
        last_s = max((window.start_s + window.length_s for window in windows), default=0.0)
        deliveries, samples = _listen(injector, zero + last_s + _PATIENCE_S)
        results = [json.loads(process.communicate(timeout=_PATIENCE_S)[0]) for process in running]
    return Played(results, deliveries, samples, facts)


def prefix_of(lab: LiveLab, name: str) -> Sequence[str]:
    node = lab.nodes[name]
    assert isinstance(node, LocalNode)
    return node.prefix


def percentile(values: ArrayLike, rank: float) -> float:
    """Always one of the values, so that an infinite one stays infinite."""
    return float(np.percentile(np.asarray(values, float), rank, method="inverted_cdf"))


def spread(values_ms: ArrayLike) -> str:
    median, p99, worst = (percentile(values_ms, rank) for rank in (50, 99, 100))
    return f"median {median:.2f}, p99 {p99:.2f}, worst {worst:.2f} ms"


def _steps(lab: LiveLab, windows: Sequence[Window]) -> list[PlannedStep]:
    steps: list[PlannedStep] = []
    for number, window in enumerate(windows):
        fault = FAULT_KINDS[str(window.fault["kind"])].model_validate({"link": "wan", **window.fault})
        for node, change, start_s, end_s in fault.changes(lab.topology.links["wan"], window.length_s):
            step = Step(len(steps), window.name, change, window.start_s + start_s, window.start_s + end_s)
            steps.append(PlannedStep(node, number, step))
    return steps


def _start(stack: ExitStack, lab: LiveLab, node: str, order: Mapping[str, object]) -> subprocess.Popen[str]:
    command = [*prefix_of(lab, node), sys.executable, "-I", str(_PROBE), json.dumps(order)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    stack.enter_context(process)
    stack.callback(process.kill)
    if not process.stdout or process.stdout.readline() != "ready\n":
        raise RuntimeError(f"the probe {order['do']} did not start on {node}")
    return process


def _listen(injector: Injector, deadline: float) -> tuple[list[Delivery], list[Sample]]:
    deliveries, samples = [], []
    while not injector.all_delivered:
        time.sleep(_POLL_S)
        delivered, sampled, failure = injector.poll()
        if failure or time.monotonic() > deadline:
            raise RuntimeError(failure or "the agents did not report on every window")
        deliveries += delivered
        samples += sampled
    return deliveries, samples
