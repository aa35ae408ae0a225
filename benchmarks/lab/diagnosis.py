"""How often the diagnosis names the right mechanism in real labs, with the faults' names and kinds hidden.

    python -m benchmarks.lab.diagnosis [--runs 10] [--seed 1] [--keep DIR] [--unwatched] [SUITE ...]

A run plays one suite of `diagnosis_cases.py`, for one to three minutes. With --keep, runs that DIR already
holds are scored and not played.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from benchmarks.lab.diagnosis_cases import SUITES, Suite
from tailfault.analysis.analyse import analyse
from tailfault.store.model import FaultInfo
from tailfault.store.reader import open_run
from tailfault.store.run import Run


def play(suite: Suite, seed: int, out: Path) -> None:
    """A run that breaks down is scored like any other."""
    with tempfile.TemporaryDirectory() as scratch, suite.staged(Path(scratch)) as (prefix, scenario):
        file = Path(scratch, "scenario.yaml")
        file.write_text(json.dumps(scenario))
        command = ["tailfault", "run", str(file), "--out", str(out), "--seed", str(seed), "--yes"]
        ran = subprocess.run([*prefix, sys.executable, "-m", *command], capture_output=True, text=True)
    if not (out / "summary.json").exists():
        sys.exit(f"tailfault run ended with {ran.returncode}:\n{ran.stdout}{ran.stderr}")
    if ran.returncode:
        print(f"{out.name} ended with {ran.returncode}.", flush=True)


def disguised(run: Run, alias: dict[str, str]) -> Run:
    """The run with its faults renamed, and nothing left that says what they were."""
    unknown = FaultInfo(kind="unknown", link="unknown", description="")
    windows = tuple(
        w.model_copy(update={"condition": alias[w.condition], "faults": (alias[w.condition],)})
        if w.faults
        else w
        for w in run.manifest.windows
    )
    hidden = {"faults": dict.fromkeys(sorted(alias.values()), unknown), "windows": windows}
    deliveries = tuple(
        each.model_copy(update={"fault": alias[each.fault], "packets": dict.fromkeys(each.packets, 1)})
        for each in run.deliveries
    )
    manifest = run.manifest.model_copy(update=hidden | {"facts": {}, "notes": ()})
    return replace(run, manifest=manifest, deliveries=deliveries)


def unwatched(run: Run) -> Run:
    """As if the server's node had had no agent."""
    theirs = run.telemetry.source.astype(str).str.partition(" ")[0] == run.manifest.layout.services
    return replace(run, telemetry=run.telemetry[~theirs])


def mechanisms(suite: Suite, run: Run, seed: int) -> dict[tuple[str, str], str]:
    shuffled = random.Random(seed).sample(list(suite.cases), len(suite.cases))
    alias = {name: f"fault-{number}" for number, name in enumerate(shuffled)}
    diagnoses = analyse(disguised(run, alias)).summary.diagnoses
    found = {(each.fault, each.workload): each.mechanism for each in diagnoses}
    return {
        (fault, workload): found.get((alias[fault], workload), "not blamed")
        for fault in suite.cases
        for workload in suite.workloads
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Score the diagnosis on runs in namespace labs.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; all by default")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1, help="that of the first run")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where the run folders stay")
    parser.add_argument("--unwatched", action="store_true", help="score without the server's node's readings")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite called {min(unknown)}")
    for name in arguments.suites or SUITES:
        suite = SUITES[name]
        tallies: dict[tuple[str, str], Counter[str]] = {}
        with tempfile.TemporaryDirectory() as scratch:
            for seed in range(arguments.seed, arguments.seed + arguments.runs):
                folder = (arguments.keep or Path(scratch)).resolve() / f"{name}-{seed}"
                if not folder.exists():
                    play(suite, seed, folder)
                run = open_run(folder)
                for case, mechanism in mechanisms(
                    suite, unwatched(run) if arguments.unwatched else run, seed
                ).items():
                    tallies.setdefault(case, Counter())[mechanism] += 1
        for (fault, workload), tally in tallies.items():
            truth = suite.cases[fault].mechanism
            right = tally.pop(truth, 0)
            others = "".join(f"; {mechanism} in {count}" for mechanism, count in tally.items())
            print(
                f"{name:15} {fault:14} {workload:8} {truth} in {right} of {arguments.runs}{others}",
                flush=True,
            )


if __name__ == "__main__":
    main()
