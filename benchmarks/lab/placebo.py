"""How often runs of nothing but placebos blame one, on the real two-site lab beside a CPU hog.

    python -m benchmarks.lab.placebo [RUNS] [--at-once K] [--first-seed N]

It exits with 1 if over a tenth of the runs blame anything, or if a run could not have blamed anything.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.simulated.calibration_trials import Share

TARGET = 0.10
SCENARIO = """\
version: 1
lab: two-site
workloads:
  cameras: gate-cameras
faults:
  first: {kind: placebo, link: wan}
  second: {kind: placebo, link: wan}
  third: {kind: placebo, link: wan}
schedule: {blocks: 8, window: 300ms, washout: 100ms, warmup: 1s}
"""
# It spins and rests by turns, as a steady hog would slow every window alike. It ends with its parent.
HOG = """
import os, random, time
parent = os.getppid()
while os.getppid() == parent:
    until = time.monotonic() + random.expovariate(1 / 1.5)
    while time.monotonic() < until:
        pass
    time.sleep(random.expovariate(1 / 0.5))
"""


class Outcome(NamedTuple):
    verdicts: list[str]
    tested: bool
    """Some placebo went through the test, so the run could have blamed it."""
    valid: bool
    headline: str


@contextmanager
def cpu_hog() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", HOG]) as hog:
        try:
            yield
        finally:
            hog.kill()


def run(scenario: Path, seed: int) -> Outcome:
    out = scenario.with_name(str(seed))
    command = [sys.executable, "-m", "tailfault", "run", scenario, "--out", out, "--seed", str(seed)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if not (out / "summary.json").exists():
        return Outcome([], False, False, f"Exit {done.returncode}: {(done.stderr or done.stdout).strip()}")
    summary = json.loads((out / "summary.json").read_text())
    rows = summary["attribution"]
    tested = any(row["p_value"] is not None and row["verdict"] != "invalid" for row in rows)
    return Outcome([row["verdict"] for row in rows], tested, summary["valid"], summary["headline"])


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="?", type=int, default=30)
    parser.add_argument("--at-once", type=int, default=1, metavar="K")
    parser.add_argument("--first-seed", type=int, default=1)
    options = parser.parse_args()
    if min(options.runs, options.at_once) < 1:
        parser.error("RUNS and --at-once must be at least 1")

    seeds, outcomes = range(options.first_seed, options.first_seed + options.runs), []
    with tempfile.TemporaryDirectory() as folder, cpu_hog(), ThreadPoolExecutor(options.at_once) as pool:
        scenario = Path(folder, "placebos.yaml")
        scenario.write_text(SCENARIO)
        for seed, outcome in zip(seeds, pool.map(partial(run, scenario), seeds), strict=True):
            outcomes.append(outcome)
            print(f"seed {seed}:", *outcome.verdicts, "" if outcome.valid else outcome.headline, flush=True)

    blamed = Share(sum("blamed" in outcome.verdicts for outcome in outcomes), len(outcomes))
    low, high = blamed.wilson
    tested, valid = sum(each.tested for each in outcomes), sum(each.valid for each in outcomes)
    verdicts = Counter(verdict for outcome in outcomes for verdict in outcome.verdicts)
    print(f"{blamed.hits} of {blamed.among} runs blamed a placebo (95% interval {low:.0%} to {high:.0%})")
    print(f"{tested} could have, and {valid} were valid")
    print("Verdicts:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return blamed.value > TARGET or tested < len(outcomes)


if __name__ == "__main__":
    sys.exit(main())
