"""How often the switchback is right, over simulated runs whose truth is known.

`python -m tests.analysis.calibration RUNS` prints the figures in docs/statistics.md.
"""

import sys

from tailfault.analysis.analyse import analyse
from tests.analysis.simulate import Fault, Unary, simulate

HARMLESS = {name: Fault() for name in "abcde"}
MIXED = {"a": Fault(scale=1.25), "b": Fault(scale=1.5), "c": Fault(scale=2), "d": Fault(), "e": Fault()}


def summaries(runs, faults, workload=None, **settings):
    workloads = {"api": workload or Unary()}
    return [
        analyse(simulate(workloads, faults, seed=seed, noisy=True, **settings)).summary
        for seed in range(runs)
    ]


def share(found, verdict, *faults):
    """Of the runs, the share in which any of `faults` got the verdict."""
    hits = [any(row.verdict == verdict and row.fault in faults for row in s.attribution) for s in found]
    return sum(hits) / len(found)


def coverage(found, faults):
    rows = [row for summary in found for row in summary.attribution if row.interval]
    covered = [
        (low is None or low <= truth) and (high is None or truth <= high)
        for row in rows
        for (low, high), truth in [(row.interval, faults[row.fault].scale - 1)]
    ]
    return sum(covered) / len(covered)


def figures(runs):
    harmless = summaries(runs, HARMLESS)
    yield "any of five harmless faults blamed", share(harmless, "blamed", *HARMLESS)
    yield "a harmless fault cleared", sum(share(harmless, "cleared", name) for name in HARMLESS) / 5
    flaky = summaries(runs, HARMLESS, Unary(failing=0.02))
    yield "any blamed, with 2% background failures", share(flaky, "blamed", *HARMLESS)
    mixed = summaries(runs, MIXED)
    for name in "abc":
        yield f"+{MIXED[name].scale - 1:.0%} found", share(mixed, "blamed", name)
    yield "+50% or +100% cleared", share(mixed, "cleared", "b", "c")
    yield "intervals that cover the truth", coverage(mixed, MIXED)
    rare = summaries(runs, {"rare": Fault(scale=10, every=10)}, blocks=10)
    yield "tenfold in one window of ten, cleared", share(rare, "cleared", "rare")
    lingering = summaries(runs, HARMLESS | {"a": Fault(add_ms=300, lingers_s=2.5)})
    yield "a harmless fault blamed beside carry-over", share(lingering, "blamed", *"bcde")
    yield "carry-over reported", sum("outlast" in " ".join(s.warnings) for s in lingering) / runs
    yield (
        "carry-over reported where there is none",
        sum("outlast" in " ".join(s.warnings) for s in mixed) / runs,
    )
    for hiccups_ms in ((2, 5), (2, 15)):
        shaky = summaries(runs, MIXED, Unary(service_ms=1.5, path_ms=18), hiccups_ms=hiccups_ms)
        yield f"valid with hiccups of {hiccups_ms} ms on a p99 of 28 ms", sum(s.valid for s in shaky) / runs


if __name__ == "__main__":
    for what, value in figures(int(sys.argv[1])):
        print(f"{value:7.1%}  {what}", flush=True)
