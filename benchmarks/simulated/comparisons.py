"""How often mitigations and builds are called better or worse, in seeded simulations whose truth is known.

python -m benchmarks.simulated.comparisons [RUNS]
"""

import sys

from tailfault.analysis.analyse import Verdicts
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
    return {row.verdict for row in Verdicts.of(simulate(seed=seed, noisy=True, **options)).comparisons}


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
