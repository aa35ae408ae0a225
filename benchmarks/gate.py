"""How often the nightly gate cries wolf, and how often it catches a fault that gets 50% worse.

    python -m benchmarks.gate [--nights N] [--pool N]

Runs come from the tests' noisy queueing model, through the real analysis and the real gate. The analysis is
the costly part, so nights draw from a pool of runs, each time on a new host.
It prints the table in docs/gate.md, and exits with 1 if the first row misses a target.
"""

import argparse
import math
import random
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import cycle
from typing import NamedTuple

from tailfault.analysis.analyse import analyse
from tailfault.analysis.gate.checks import MOST_RUNS
from tailfault.analysis.gate.decision import decide
from tailfault.analysis.gate.entries import Entry
from tailfault.errors import Exit
from tests.analysis.simulate import Fault, simulate

NIGHTS_IN_A_ROW = 20
SMALLEST_POOL = 12
FAULTS = {"delay": Fault(add_ms=40), "queue": Fault(scale=2), "placebo": Fault()}
WORSE = FAULTS | {"queue": Fault(scale=3)}
COUNTED = ("reruns", "undecided", "false alarms", "caught")


class Cell(NamedTuple):
    blocks: int
    host_spread: float
    """The standard deviation of the logarithm of the factor by which a host scales every time."""
    pinned: bool = False


CELLS = (Cell(20, 0.05), Cell(20, 0.05, pinned=True), Cell(20, 0.10), Cell(8, 0.05))


@cache
def pools(size, blocks):
    """Runs as usual, and a quarter as many in which one fault is worse."""

    def run(seed, faults):
        return analyse(simulate(None, faults, seed=seed, blocks=blocks, noisy=True)).summary

    return [run(seed, FAULTS) for seed in range(size)], [run(size + seed, WORSE) for seed in range(size // 4)]


def on_a_host(summary, slowness, hour):
    """To scale every request's time is to scale every window's percentile."""

    def scaled(times):
        return times.model_copy(
            update={"control_ms": times.control_ms * slowness, "fault_ms": times.fault_ms * slowness}
        )

    rows = [
        row.model_copy(update={"endpoints": tuple(map(scaled, row.endpoints))}) for row in summary.attribution
    ]
    started_at = (datetime(2030, 1, 1, tzinfo=UTC) + timedelta(hours=hour)).isoformat()
    run = summary.run.model_copy(update={"started_at": started_at})
    return summary.model_copy(update={"attribution": tuple(rows), "run": run})


def measure(cell, nights, usual, worse):
    """Each night is played twice on the same history: as it was, and with the fault worse."""
    lot, counts = random.Random(0), Counter()

    def hosted(runs, hour):
        return on_a_host(next(runs), math.exp(lot.gauss(0, cell.host_spread)), hour)

    def night(runs, history, day):
        """As in the shipped CI examples, exit 3 is followed by one rerun."""
        first = decide(hosted(runs, 24 * day), history)
        if first.decision.exit_code != Exit.INCONCLUSIVE:
            return [first]
        return [first, decide(hosted(runs, 24 * day + 1), [*history, first.entry])]

    while counts["nights"] < nights:
        runs = cycle(lot.sample(usual, len(usual)))
        history = [Entry.of(hosted(runs, 24 * day)) for day in range(MOST_RUNS - 1)]
        history.append(decide(hosted(runs, 24 * (MOST_RUNS - 1)), history, pin=cell.pinned).entry)
        for day in range(MOST_RUNS, MOST_RUNS + min(NIGHTS_IN_A_ROW, nights - counts["nights"])):
            regressed = night(iter(lot.sample(worse, 2)), history, day)
            unchanged = night(runs, history, day)
            history += [each.entry for each in unchanged]
            counts["nights"] += 1
            counts["reruns"] += len(unchanged) > 1
            counts["undecided"] += unchanged[-1].decision.exit_code == Exit.INCONCLUSIVE
            counts["false alarms"] += unchanged[-1].decision.exit_code == Exit.FAIL
            counts["caught"] += regressed[-1].decision.exit_code == Exit.FAIL
    return {what: counts[what] / nights for what in COUNTED}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nights", type=int, default=2000)
    parser.add_argument("--pool", type=int, default=240, help="how many unchanged runs to simulate")
    options = parser.parse_args()
    if options.nights < 1 or options.pool < SMALLEST_POOL:
        parser.error(f"--nights must be at least 1, and --pool at least {SMALLEST_POOL}")

    met = []
    print(f"| Blocks | Host spread | Pinned | {' | '.join(map(str.capitalize, COUNTED))} |\n{'|---' * 7}|")
    for cell in CELLS:
        shares = measure(cell, options.nights, *pools(options.pool, cell.blocks))
        figures = " | ".join(f"{shares[what]:.2%}" for what in COUNTED)
        print(
            f"| {cell.blocks} | {cell.host_spread:.0%} | {'yes' if cell.pinned else 'no'} | {figures} |",
            flush=True,
        )
        met.append(shares["false alarms"] <= 0.005 and shares["caught"] >= 0.9)
    return not met[0]


if __name__ == "__main__":
    sys.exit(main())
