"""Plays windows of faults and a mitigation in turn under one agent, while the probe pings two ports."""

import json
import statistics
import time
from dataclasses import dataclass, replace

from tailfault.agent.changes import Step
from tailfault.faults.kinds import FAULT_KINDS
from tailfault.mitigations.kinds import MITIGATION_KINDS
from tailfault.mitigations.mitigation import Situation
from tailfault.scenario.plan import PlannedStep
from tests.rigs.bench import OTHER_PORT, PORT, Echoes, await_deliveries, start_probe

WINDOW_S, WASHOUT_S = 0.8, 0.2
STEADY_S = (0.25, 0.6)
"""When in a window a bloat of 100 ms is standing."""


def situation(topology, *faults, window_s=WINDOW_S):
    named = {
        f"fault{number}": FAULT_KINDS[fault["kind"]].model_validate({"link": "wan", **fault})
        for number, fault in enumerate(faults)
    }
    return Situation(topology, named, ("probe",), window_s)


def mitigation(settings):
    return MITIGATION_KINDS[settings["kind"]].model_validate(settings)


def remedy_steps(bench, name, settings, faults, start_s, window_s=WINDOW_S):
    changes = mitigation(settings).changes(situation(bench.lab.topology, *faults, window_s=window_s))
    return [
        PlannedStep(node, 0, Step(0, name, change, start_s + begin_s, start_s + end_s))
        for node, change, begin_s, end_s in changes
    ]


def numbered(steps):
    return [each._replace(step=replace(each.step, number=number)) for number, each in enumerate(steps)]


@dataclass
class Tried:
    """One window. `probe` is the workload, and `other` takes the same path to another port."""

    probe: Echoes
    other: Echoes
    deliveries: list
    samples: list

    def readings(self, port, series):
        return [each for each in self.samples if (each.source, each.series) == (port, series)]

    def median(self, port, series):
        return statistics.median(each.value for each in self.readings(port, series))


def play_windows(bench, windows, **ping):
    """`windows` has, by name, a fault or None and a mitigation or None."""
    steps, starts_s = [], {name: WASHOUT_S + at * (WINDOW_S + WASHOUT_S) for at, name in enumerate(windows)}
    for name, (fault, remedy) in windows.items():
        faults = [fault] if fault else []
        steps += bench.steps({f"{name}: fault": fault} if fault else {}, WINDOW_S, starts_s[name])
        steps += remedy_steps(bench, f"{name}: remedy", remedy, faults, starts_s[name]) if remedy else []
    order = {"address": bench.address, "rate": 100, "duration_s": max(starts_s.values()) + WINDOW_S, **ping}
    with bench.injecting(numbered(steps)) as (injector, _):
        probes = [start_probe(bench.client, "ping", port=port, **order) for port in (PORT, OTHER_PORT)]
        assert all(process.stdout.readline() == "ready\n" for process in probes)
        zero = time.monotonic() + 0.1
        injector.start(zero)
        for process in probes:
            print(zero, file=process.stdin, flush=True)
        results = [json.loads(process.communicate()[0]) for process in probes]
        deliveries, samples = await_deliveries(injector)
    pings = [Echoes(dict(enumerate(each["sent"])), each["replies"]) for each in results]
    return {
        name: Tried(
            *(each.between(start_s + STEADY_S[0], start_s + STEADY_S[1]) for each in pings),
            [each for each in deliveries if each.fault.startswith(f"{name}:")],
            [each for each in samples if STEADY_S[0] <= each.at_s - start_s <= STEADY_S[1]],
        )
        for name, start_s in starts_s.items()
    }
