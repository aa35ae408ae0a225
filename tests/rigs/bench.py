"""Plays faults on a live lab while the probe measures what they really do."""

import itertools
import json
import statistics
import subprocess
import sys
import time
import weakref
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pytest import approx

from tailfault.agent.changes import Selector, Step
from tailfault.experiments.agents.injector import Injector
from tailfault.faults.kinds import FAULT_KINDS
from tailfault.scenario.plan import PlannedStep

PROBE = Path(__file__).with_name("probe.py")
PORT, OTHER_PORT = 7000, 7001
BEFORE_S, AFTER_S = 0.5, 0.7
MARGIN_S = 0.15


def delayed_by(ms):
    """For a median to equal. A busy machine only adds; `test_fidelity.py` holds delays to a millisecond."""
    return approx(ms + 4, abs=5)


def start_probe(prefix, do, **order):
    command = [*prefix, sys.executable, "-I", str(PROBE), json.dumps({"do": do, **order})]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def probe(prefix, do, **order):
    with start_probe(prefix, do, **order) as process:
        return json.loads(process.stdout.read())


@contextmanager
def probe_server(prefix, *addresses):
    with start_probe(prefix, "serve", addresses=addresses, ports=[PORT, OTHER_PORT]) as server:
        assert server.stdout.readline() == "ready\n"
        yield


@dataclass
class Echoes:
    """The probe's pings, or those of them sent in some stretch. Times are from the fault's start."""

    sent: dict
    replies: list

    def between(self, start_s, end_s):
        sent = {number: at_s for number, at_s in self.sent.items() if start_s <= at_s < end_s}
        assert sent
        return Echoes(sent, [reply for reply in self.replies if reply[0] in sent])

    @property
    def lost_at(self):
        answered = {reply[0] for reply in self.replies}
        return [at_s for number, at_s in self.sent.items() if number not in answered]

    @property
    def loss(self):
        return len(self.lost_at) / len(self.sent)

    @property
    def forward_ms(self):
        return statistics.median(reply[1] for reply in self.replies) * 1e3

    @property
    def reverse_ms(self):
        return statistics.median(reply[2] for reply in self.replies) * 1e3

    @property
    def is_clean(self):
        return self.loss == 0 and self.forward_ms < 5 and self.reverse_ms < 5

    def outages(self):
        """The start and length of each stretch of lost pings."""
        answered = {reply[0] for reply in self.replies}
        runs = itertools.groupby(self.sent, answered.__contains__)
        stretches = [[self.sent[number] for number in run] for is_answered, run in runs if not is_answered]
        return [(times_s[0], times_s[-1] - times_s[0]) for times_s in stretches]


@dataclass
class Played:
    window_s: float
    measured: list
    deliveries: dict
    samples: list
    facts: dict

    @property
    def echoes(self):
        return self.measured[0]

    @property
    def during(self):
        return self.echoes.between(MARGIN_S, self.window_s - MARGIN_S)

    @property
    def delivery(self):
        (only,) = self.deliveries.values()
        return only

    def assert_confirmed_and_contained(self):
        for delivery in self.deliveries.values():
            assert delivery.confirmed, delivery.problem
            assert delivery.packets["probe"] > 0
            assert delivery.packets["idle"] == 0
        assert self.echoes.between(-BEFORE_S, -MARGIN_S).is_clean
        assert self.echoes.between(self.window_s + 2 * MARGIN_S, self.window_s + AFTER_S).is_clean


@dataclass
class Bench:
    lab: object
    client: tuple
    """The command prefix that runs the probe where the load would start."""
    address: str
    watched: list = field(default_factory=list)
    """The prefixes of the networks that must end as they began."""
    link: str = "wan"

    def __post_init__(self):
        self.watchers = [start_probe(prefix, "watch") for prefix in self.watched]
        weakref.finalize(self, lambda watchers: [each.communicate() for each in watchers], self.watchers)
        self.pristine = self.state()

    def state(self):
        for watcher in self.watchers:
            print(file=watcher.stdin, flush=True)
        return [json.loads(watcher.stdout.readline()) for watcher in self.watchers]

    def steps(self, faults, window_s, start_s=BEFORE_S):
        steps = []
        for name, settings in faults.items():
            fault = FAULT_KINDS[settings["kind"]].model_validate({"link": self.link, **settings})
            for node, change, begin_s, end_s in fault.changes(self.lab.topology.links[fault.link], window_s):
                step = Step(len(steps), name, change, start_s + begin_s, start_s + end_s)
                steps.append(PlannedStep(node, 0, step))
        return steps

    @contextmanager
    def injecting(self, steps):
        """A prepared injector. Afterwards the networks must be as they were."""
        injector = Injector(self.lab, steps)
        try:
            injector.launch()
            injector.greet()
            injector.finish_earlier_runs()
            workloads = {"probe": Selector(None, PORT), "idle": Selector(None, 9)}
            yield injector, injector.prepare(steps, workloads, seed=1)
        finally:
            assert injector.heal() == []
        assert self.state() == self.pristine

    def play(self, *faults, window_s=1.0, pings=({},), fetches=()):
        """`pings` and `fetches` are orders for the probe, whose results `measured` holds in that order."""
        named = {f"fault{number}": settings for number, settings in enumerate(faults)}
        duration_s = BEFORE_S + window_s + AFTER_S
        target = {"address": self.address, "port": PORT}
        orders = [{"do": "ping", "rate": 200, "duration_s": duration_s, **target, **each} for each in pings]
        orders += [
            {"do": "fetch", **target, **each, "times_s": [BEFORE_S + at_s for at_s in each["times_s"]]}
            for each in fetches
        ]
        with self.injecting(self.steps(named, window_s)) as (injector, facts):
            probes = [start_probe(self.client, **order) for order in orders]
            assert all(process.stdout.readline() == "ready\n" for process in probes)
            zero = time.monotonic() + 0.2
            injector.start(zero)
            for process in probes:
                print(zero, file=process.stdin, flush=True)
            measured = [_read(json.loads(process.communicate()[0])) for process in probes]
            deliveries, samples = await_deliveries(injector)
        return Played(window_s, measured, {each.fault: each for each in deliveries}, samples, facts)


def await_deliveries(injector):
    deliveries, samples, deadline = [], [], time.monotonic() + 20
    while not injector.all_delivered:
        assert time.monotonic() < deadline
        time.sleep(0.05)
        delivered, sampled, failure = injector.poll()
        assert failure is None
        deliveries += delivered
        samples += sampled
    return deliveries, samples


def _read(result):
    if not isinstance(result, dict):
        return result
    return Echoes({number: at_s - BEFORE_S for number, at_s in enumerate(result["sent"])}, result["replies"])
