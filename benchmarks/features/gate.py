"""How often the nightly gate cries wolf, how often it catches a slower build, and how far a creep gets.

    python -m benchmarks.features.gate [--nights N] [--pool N] [--service chat|api]

Runs come from the tests' noisy queueing model, through the real analysis and the real gate with its defaults.
The analysis is the costly part, so nights draw from a pool of runs, each time on a new host.
It prints the table in docs/evidence.md, and exits with 1 if a row of hosts that differ by 5% misses a target.
"""

import argparse
import math
import random
import statistics
import sys
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import cycle
from typing import NamedTuple

from tailfault.analysis.analyse import analyse
from tailfault.errors import Exit
from tailfault.features.gate.checks import MOST_RUNS
from tailfault.features.gate.decision import decide
from tailfault.features.gate.entries import Entry
from tests.analysis.simulate import Fault, Stream, Unary, simulate

NIGHTS_IN_A_ROW = 20
SMALLEST_POOL = 12
HOST_SPREADS = (0.05, 0.10)
"""The standard deviation of the logarithm of the factor by which a host scales every time."""
CREEP_A_NIGHT = 1.005
LONGEST_CREEP = 200
NIGHTS_FOR_A_CREEP = 40
"""One creep is played for this many of `--nights`."""
COUNTED = ("reruns", "undecided", "false alarms", "caught", "let by")

CHAT = Stream(rate=4, service_ms=60, length_s=3, longest_s=15, gap_ms=28, timeout_s=60)
FAULTS = {"delay": Fault(add_ms=40), "queue": Fault(scale=2), "placebo": Fault()}


class Service(NamedTuple):
    usual: dict
    """What `simulate` is given."""
    worse: dict
    """What differs on a bad night."""
    creeping: str
    """The endpoint that creeps."""


SERVICES = {
    "chat": Service(
        {"workloads": {"chat": CHAT}, "faults": FAULTS, "blocks": 8, "window_s": 10, "washout_s": 3.3},
        {"workloads": {"chat": replace(CHAT, gap_ms=1.2 * 28, length_s=1.2 * 3, longest_s=1.2 * 15)}},
        "tpot",
    ),
    "api": Service(
        {"workloads": {"api": Unary()}, "faults": FAULTS, "blocks": 8},
        {"faults": FAULTS | {"queue": Fault(scale=3)}},
        "latency",
    ),
}


def pools(service, size):
    """Runs as usual, and a quarter as many that are worse."""

    def run(seed, settings):
        return analyse(simulate(**settings, seed=seed, noisy=True)).summary

    worse = [run(size + seed, service.usual | service.worse) for seed in range(size // 4)]
    return [run(seed, service.usual) for seed in range(size)], worse


def on_a_host(summary, slowness, hour, **further):
    """To scale every time is to scale every percentile. `further` scales single endpoints once more."""

    def scaled(figures, endpoint, *fields):
        factor = slowness * further.get(endpoint, 1)
        return figures.model_copy(
            update={key: ms * factor for key in fields if (ms := getattr(figures, key))}
        )

    def of_measures(measures):
        metrics = dict(measures.metrics)
        for name, each in measures.metrics.items():
            percentiles = {label: scaled(at, name, "ms") for label, at in each.percentiles.items()}
            metrics[name] = each.model_copy(update={"percentiles": percentiles})
        return measures.model_copy(update={"metrics": metrics})

    def of_row(row):
        endpoints = tuple(scaled(each, each.endpoint, "control_ms", "fault_ms") for each in row.endpoints)
        return row.model_copy(update={"endpoints": endpoints})

    def of_workload(result):
        conditions = {name: of_measures(each) for name, each in result.conditions.items()}
        return result.model_copy(update={"conditions": conditions})

    started_at = (datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=hour)).isoformat()
    return summary.model_copy(
        update={
            "attribution": tuple(map(of_row, summary.attribution)),
            "workloads": {name: of_workload(each) for name, each in summary.workloads.items()},
            "window_medians": tuple(scaled(each, each.endpoint, "ms") for each in summary.window_medians),
            "run": summary.run.model_copy(update={"started_at": started_at}),
        }
    )


class Nights:
    """One history, which begins with 20 good nights."""

    def __init__(self, lot, host_spread, usual):
        self._lot, self._host_spread = lot, host_spread
        self.runs = cycle(lot.sample(usual, len(usual)))
        self.history = [Entry.of(self._hosted(self.runs, 24 * day)) for day in range(MOST_RUNS)]

    def play(self, runs, day, **further):
        """As in the shipped CI examples, exit 3 is followed by one rerun, on another host."""
        first = decide(self._hosted(runs, 24 * day, **further), self.history)
        if first.decision.exit_code != Exit.INCONCLUSIVE:
            return [first]
        return [first, decide(self._hosted(runs, 24 * day + 1, **further), [*self.history, first.entry])]

    def _hosted(self, runs, hour, **further):
        return on_a_host(next(runs), math.exp(self._lot.gauss(0, self._host_spread)), hour, **further)


def measure(host_spread, nights, usual, worse):
    """Each night is played twice on the same history: as it was, and worse."""
    lot, counts = random.Random(0), Counter()
    while counts["nights"] < nights:
        series = Nights(lot, host_spread, usual)
        for day in range(MOST_RUNS, MOST_RUNS + min(NIGHTS_IN_A_ROW, nights - counts["nights"])):
            regressed = series.play(iter(lot.sample(worse, 2)), day)
            unchanged = series.play(series.runs, day)
            series.history += [each.entry for each in unchanged]
            counts["nights"] += 1
            counts["reruns"] += len(unchanged) > 1
            counts["undecided"] += unchanged[-1].decision.exit_code == Exit.INCONCLUSIVE
            counts["false alarms"] += unchanged[-1].decision.exit_code == Exit.FAIL
            counts["caught"] += regressed[-1].decision.exit_code == Exit.FAIL
            counts["let by"] += regressed[-1].decision.exit_code == Exit.PASS
    return {what: counts[what] / nights for what in COUNTED}


def creep(host_spread, endpoint, usual, seed):
    """How much slower the endpoint has become on the first night that ends in exit 1."""
    series = Nights(random.Random(seed), host_spread, usual)
    for night in range(1, LONGEST_CREEP):
        played = series.play(series.runs, MOST_RUNS + night, **{endpoint: CREEP_A_NIGHT**night})
        series.history += [each.entry for each in played]
        if played[-1].decision.exit_code == Exit.FAIL:
            return CREEP_A_NIGHT**night - 1
    return math.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nights", type=int, default=4000)
    parser.add_argument("--pool", type=int, default=160, help="how many unchanged runs to simulate")
    parser.add_argument("--service", choices=SERVICES, help="only this one's rows")
    options = parser.parse_args()
    if options.nights < NIGHTS_FOR_A_CREEP or options.pool < SMALLEST_POOL:
        parser.error(f"--nights must be at least {NIGHTS_FOR_A_CREEP}, and --pool at least {SMALLEST_POOL}")

    met = True
    titles = ["Service", "Host spread", *map(str.capitalize, COUNTED), "Creep stopped at: median, worst"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for name in [options.service] if options.service else SERVICES:
        usual, worse = pools(SERVICES[name], options.pool)
        for spread in HOST_SPREADS:
            shares = measure(spread, options.nights, usual, worse)
            seeds = range(options.nights // NIGHTS_FOR_A_CREEP)
            creeps = [creep(spread, SERVICES[name].creeping, usual, seed) for seed in seeds]
            figures = " | ".join(f"{shares[what]:.2%}" for what in COUNTED)
            stopped = f"{statistics.median(creeps):+.0%}, {max(creeps):+.0%}"
            print(f"| {name} | {spread:.0%} | {figures} | {stopped} |", flush=True)
            if spread == HOST_SPREADS[0]:
                met &= shares["false alarms"] <= 0.005 and shares["caught"] >= 0.9 and max(creeps) < 0.35
    return not met


if __name__ == "__main__":
    sys.exit(main())
