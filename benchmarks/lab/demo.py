"""Whether the demo reaches its verdicts beside a CPU hog, and how long it takes.

    python -m benchmarks.lab.demo [RUNS] [--first-seed N] [--no-hog]

A run is right if it is valid, blames each of the five faults and does not blame the placebo. It exits with 1
if under nine in ten are.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from benchmarks.lab.placebo import cpu_hog

TARGET = 0.9


class Outcome(NamedTuple):
    right: bool
    placebo_cleared: bool
    seconds: float
    remark: str


def run(out: Path, seed: int) -> Outcome:
    command = [sys.executable, "-m", "tailfault", "demo", "--out", out, "--seed", str(seed)]
    began = time.monotonic()
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    seconds = time.monotonic() - began
    if not (out / "summary.json").exists():
        return Outcome(False, False, seconds, f"Exit {done.returncode}: {done.stderr.strip()}")
    summary = json.loads((out / "summary.json").read_text())
    rows = summary["attribution"]
    blamed = {row["fault"] for row in rows if row["verdict"] == "blamed"}
    right = summary["valid"] and blamed == set(summary["run"]["faults"]) - {"placebo"}
    cleared = all(row["verdict"] == "cleared" for row in rows if row["fault"] == "placebo")
    undecided = [
        f"{row['fault']} on {row['workload']} is {row['verdict']}"
        for row in rows
        if row["verdict"] not in ("blamed", "cleared")
    ]
    return Outcome(right, cleared, seconds, "; ".join(undecided) if right else summary["headline"])


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="?", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--no-hog", action="store_true", help="for an idle machine, or one with its own")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("RUNS must be at least 1")

    outcomes = []
    with tempfile.TemporaryDirectory() as folder, nullcontext() if options.no_hog else cpu_hog():
        for seed in range(options.first_seed, options.first_seed + options.runs):
            outcomes.append(each := run(Path(folder, str(seed)), seed))
            print(
                f"seed {seed}: {'right' if each.right else 'WRONG'}, {each.seconds:.0f} s.",
                each.remark,
                flush=True,
            )

    right, seconds = sum(each.right for each in outcomes), [each.seconds for each in outcomes]
    cleared = sum(each.placebo_cleared for each in outcomes)
    print(f"{right} of {len(outcomes)} right; {cleared} cleared the placebo")
    print(f"{min(seconds):.0f} to {max(seconds):.0f} s, median {statistics.median(seconds):.0f} s")
    return right < TARGET * len(outcomes)


if __name__ == "__main__":
    sys.exit(main())
