"""Whether `tailfault budget` brackets cliffs that are known by construction, within 10% and 5 minutes.

    python -m benchmarks.features.budget [delay] [bandwidth] [--keep DIR]    on the real two-site lab
    python -m benchmarks.features.budget --simulated SEARCHES                with seeded noise
    python -m benchmarks.features.budget --timed SEARCHES                    whole, on made-up traffic

On the real lab it exits with 1 if a bracket misses its cliff, is too wide, or comes too late.
"""

import argparse
import itertools
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.features.budget_trials import (
    SERVICES,
    TRAFFIC,
    WINDOWS,
    delay_searches,
    growing_share,
    trials,
    wrongly_decided,
)
from tailfault.features.search.budget.results import Edges

PRECISION = 0.10
WITHIN_S = 300.0


class Case(NamedTuple):
    scenario: dict[str, Any]
    arguments: tuple[str, ...]
    cliff: tuple[float, float]
    """What construction leaves open: the time that a request takes with no fault."""


def _scenario(limit: str, **workload: Any) -> dict[str, Any]:
    return {
        "workloads": {"api": {"kind": "http", "rate": "100/s", "timeout": "2s", **workload}},
        "slos": [{"workload": "api", "latency": {"p99": limit}}],
    }


CASES = {
    # A request takes 0 to 2 ms, and one round trip.
    "delay": Case(_scenario("41ms"), ("--vary", "delay"), (0.039, 0.041)),
    # 100 bodies of 10 kB a second are 8 Mbit/s, and 8.5 with their headers. Below that a queue grows without
    # end; above it a request takes under 10 ms. A window of 1 s needs a shortfall of 1% to reach the limit.
    "bandwidth": Case(
        _scenario("20ms", body="x" * 10_000), ("--vary", "bandwidth", "--to", "4Mbit/s"), (8.3e6, 8.7e6)
    ),
}


def real(name: str, folder: Path) -> bool:
    case, scenario = CASES[name], folder / f"{name}.yaml"
    scenario.write_text(json.dumps(case.scenario))
    began = time.monotonic()
    command = [sys.executable, "-m", "tailfault", "budget", str(scenario), *case.arguments]
    code = subprocess.run([*command, "--out", str(folder / name)], check=False).returncode
    took_s = time.monotonic() - began
    if code not in (0, 3):
        print(f"{name}: exit {code}")
        return False
    found = json.loads((folder / name / "budget.json").read_text())["overall"]
    if found["width"] is None:
        print(f"{name}: no bracket in {took_s:.0f} s")
        return False
    low, high = sorted((found["holds_at"], found["breaks_at"]))
    covers = low <= case.cliff[1] and case.cliff[0] <= high
    print(
        f"{name}: {low:g} to {high:g}, {found['width']:.1%} wide, in {took_s:.0f} s; "
        f"it {'holds' if covers else 'MISSES'} the cliff, at {case.cliff[0]:g} to {case.cliff[1]:g}"
    )
    return bool(covers and found["width"] <= PRECISION and took_s < WITHIN_S)


def simulated(searches: int) -> None:
    print("| Cliff | Windows | Bracket holds it | Within 10% | Median width |\n|---|---:|---:|---:|---:|")
    for (name, service), windows in itertools.product(SERVICES.items(), (WINDOWS, 3 * WINDOWS)):
        found = trials(service, searches, windows)
        covers = statistics.mean(trial.covers for trial in found)
        narrow = statistics.mean(trial.width <= PRECISION for trial in found)
        width = statistics.median(trial.width for trial in found)
        used = statistics.median(trial.windows for trial in found)
        print(f"| {name} | {used:.0f} of {windows} | {covers:.1%} | {narrow:.0%} | {width:.0%} |")
    wrong = wrongly_decided(500)
    print(f"\nAt its limit, a level ever holds in {wrong['holds']:.1%} and breaks in {wrong['breaks']:.1%}.")
    print("\n| Load, of saturation | Growing in 81 s | In 324 s |\n|---|---:|---:|")
    for share in (0.25, 0.5, 0.75, 0.9, 1.0):
        found_in = [f"{growing_share(share, math.ceil(searches / 5), longer):.1%}" for longer in (1, 4)]
        print(f"| {share:.0%} | {' | '.join(found_in)} |")


def timed(searches: int, folder: Path) -> None:
    print("| Traffic | --time | Median time | Both edges | Holds the cliff | Median width | Unconfirmed |")
    print("|---|---|---:|---:|---:|---:|---:|")
    for name, allowed in itertools.product(TRAFFIC, ("5min", "15min")):
        cliff_s, found = delay_searches(name, searches, allowed, folder)
        edges = [each.overall for each in found]
        both = sum(each.width is not None for each in edges)
        covers = sum((each.holds_at or 0) <= cliff_s <= (each.breaks_at or math.inf) for each in edges)
        took_s = statistics.median(each.seconds for each in found)
        widths = [
            statistics.median(each.width or math.inf for each in edges),
            statistics.median(map(_best, edges)),
        ]
        cells = [f"{width:.0%}" if width < math.inf else "none" for width in widths]
        print(
            f"| {name} | {allowed} | {took_s:.0f} s | {both} | {covers} | {' | '.join(cells)} |", flush=True
        )


def _best(edges: Edges) -> float:
    """The width, by the unconfirmed edges where there are any."""
    seen = edges.unconfirmed or edges
    holds_at, breaks_at = seen.holds_at or edges.holds_at, seen.breaks_at or edges.breaks_at
    return breaks_at / holds_at - 1 if holds_at and breaks_at else math.inf


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--simulated", type=int, metavar="SEARCHES")
    parser.add_argument("--timed", type=int, metavar="SEARCHES")
    parser.add_argument("--keep", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    if arguments.simulated:
        simulated(arguments.simulated)
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if arguments.timed:
            timed(arguments.timed, folder)
            return 0
        met = [real(name, folder) for name in arguments.cases or CASES]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
