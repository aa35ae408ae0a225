"""Whether `tailfault incident shrink` finds the one pair, of six episodes, that breaches an SLO.

    python -m benchmarks.features.shrink [--runs 10] [--at-once 3] [--keep DIR]

Each run shuffles the timeline: two delays of 60 ms overlap, against a limit of 100 ms. Two milder ones
overlap too, one touches the pair, and one stands alone. It exits with 1 if under 9 in 10 return the pair.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

PAIR = ["reroute", "congestion"]
DELAYS_MS = {"reroute": 60, "congestion": 60, "drift": 10, "detour": 30, "backup": 25, "blip": 40}
STRETCHES = [
    [("reroute", 0.0), ("congestion", 0.3), ("drift", 0.7)],
    [("detour", 0.0), ("backup", 0.3)],
    [("blip", 0.0)],
]


def scenario(seed: int) -> dict[str, Any]:
    timeline = [
        {"fault": fault, "at": f"{5 + 20 * place + offset_s:g}s", "for": "1s"}
        for place, stretch in enumerate(random.Random(seed).sample(STRETCHES, len(STRETCHES)))
        for fault, offset_s in stretch
    ]
    return {
        "workloads": {"api": {"kind": "http", "rate": "50/s", "arrivals": "constant", "timeout": "1s"}},
        "faults": {
            name: {"kind": "delay", "link": "wan", "delay": f"{ms}ms"} for name, ms in DELAYS_MS.items()
        },
        "schedule": {"duration": "60s", "washout": "250ms", "timeline": timeline},
        "slos": [{"workload": "api", "latency": {"p80": "100ms"}}],
    }


def finds_the_pair(root: Path, seed: int) -> bool:
    folder = root / f"seed-{seed}"
    folder.mkdir(parents=True)
    (folder / "incident.yaml").write_text(json.dumps(scenario(seed), indent=1))
    words = f"incident shrink incident.yaml --out smaller.yaml --runs runs --time 5min --seed {seed}".split()
    with (folder / "output.txt").open("w") as output:
        command = [sys.executable, "-m", "tailfault", *words]
        code = subprocess.run(command, cwd=folder, stdout=output, stderr=output, check=False).returncode
    if not (folder / "runs/shrink.json").exists():
        print(f"seed {seed}: exit {code}\n{(folder / 'output.txt').read_text()}")
        return False
    found = json.loads((folder / "runs/shrink.json").read_text())
    kept = [found["timeline"][place]["fault"] for place in found["kept"] or ()]
    trials = f"{len(found['trials'])} trials in {found['seconds']:.0f} s"
    print(f"seed {seed}: exit {code}, kept {kept} at load {found['load']}, {trials}", flush=True)
    return kept == PAIR and bool(found["minimal"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--at-once", type=int, default=1)
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(given.at_once) as pool:
        right = sum(pool.map(partial(finds_the_pair, given.keep or Path(scratch)), range(1, given.runs + 1)))
    print(f"The pair was returned in {right} of {given.runs} runs.")
    sys.exit(right < 0.9 * given.runs)


if __name__ == "__main__":
    main()
