"""How often mitigations and builds are called better or worse, in seeded simulations whose truth is known.

python -m benchmarks.simulated.comparisons [RUNS]
"""

import sys

from tailfault.analysis.contrast.switchback import Switchback
from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.own_lag import lag_samples
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.verdicts.rows import comparison_rows
from tests.analysis.simulate import Fault, Fix, simulate

DOUBLED = {"slow": Fault(scale=2)}
SLOWER = {"builds": {"new": 1.25}}
CELLS = [
    ("Equal builds, no fault", None, [8], {"builds": {"new": 1}}),
    (
        "Equal builds and an idle fix",
        None,
        [13],
        {"faults": DOUBLED, "builds": {"new": 1}, "fixes": {"a": Fix()}},
    ),
    ("A build 25% slower, no fault", "worse", [8], SLOWER),
    ("A build 25% slower, one fault", "worse", [8, 13], {"faults": DOUBLED, **SLOWER}),
    ("A fix that halves p99", "better", [8, 13], {"faults": DOUBLED, "fixes": {"a": Fix(Fault())}}),
]


def verdicts(seed, **options):
    run = simulate(seed=seed, noisy=True, **options)
    schedule = PlayedSchedule.of(run)
    workload = MeasuredWorkload.of(run, "api", schedule, list(lag_samples(run).values()))
    switchback = Switchback.of([workload], schedule)
    return {row.verdict for row in comparison_rows(run, switchback, [], [], schedule)}


def share(truth, runs, **options):
    found = [verdicts(seed, **options) for seed in range(runs)]
    return sum(each == {truth} if truth else bool(each & {"better", "worse"}) for each in found) / runs


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 100
    print("| Truth | Blocks | Runs | With | Share |\n|---|---|---|---|---|")
    for name, truth, schedules, options in CELLS:
        count, wanted = (runs, f"every row {truth}") if truth else (2 * runs, "any row better or worse")
        for blocks in schedules:
            found = share(truth, count, blocks=blocks, **options)
            print(f"| {name} | {blocks} | {count} | {wanted} | {found:.1%} |", flush=True)
