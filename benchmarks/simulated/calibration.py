"""How often the analysis is right, over seeded simulated runs whose truth is known.

    python -m benchmarks.simulated.calibration [--runs N] [--jobs N] [--first-seed N] [CELL ...]

It prints the table in docs/evidence.md, and exits with 1 if a target is missed.
"""

import argparse
import multiprocessing
import os
import sys
from functools import partial

from benchmarks.simulated.calibration_cells import CELLS
from benchmarks.simulated.calibration_trials import Figure, Share


def trial(name: str, seed: int):
    return CELLS[name].trial(seed)


def line(cell: str, figure: Figure, share: Share) -> str:
    low, high = share.wilson
    target = ""
    if figure.at_most or figure.at_least:
        bound = f"at most {figure.at_most:.0%}" if figure.at_most else f"at least {figure.at_least:.0%}"
        target = f"{bound}: {'met' if figure.met_by(share) else 'MISSED'}"
    return f"| {cell} | {figure.what} | {share.value:.1%} | {low:.1%} to {high:.1%} | {target} |"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cells", nargs="*", metavar="CELL", help=f"of {list(CELLS)}".replace("%", "%%"))
    parser.add_argument("--runs", type=int, help="for each cell, in place of its own number")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.cells) - set(CELLS):
        parser.error(f"there is no cell {unknown.pop()!r}; see --help")
    if options.jobs < 1 or options.first_seed < 0 or (options.runs is not None and options.runs < 1):
        parser.error("--runs and --jobs must be at least 1, and --first-seed at least 0")

    missed = False
    print("| Runs | Counted | Share | 95% interval | Target |\n|---|---|---|---|---|")
    with multiprocessing.Pool(options.jobs) as pool:
        for name in options.cells or CELLS:
            cell = CELLS[name]
            seeds = range(options.first_seed, options.first_seed + (options.runs or cell.runs))
            trials = pool.map(partial(trial, name), seeds, chunksize=5)
            for place, figure in enumerate(cell.figures):
                share = figure.over(trials)
                missed |= not figure.met_by(share)
                print(line("" if place else f"{name} ({len(seeds):,})", figure, share), flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
