"""Measures the CPU time of each node's agent while it samples the two-site lab under load.

python -m benchmarks.scale.telemetry_cost [--seconds 30] [--rate 200] [--capture]

The routers have a whole agent with a placebo, and the two ends an observer. Exits 1 if any is over 3%.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMIT = 0.03
MARK = "TELEMETRY_COST"


def agents_cpu_s(mark: str) -> dict[tuple[int, str], float]:
    """By process and module, over all its threads. The scheduler's own count is finer than clock ticks."""
    used = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words = (process / "cmdline").read_text().split("\0")
            is_agent = len(words) > 3 and words[3].startswith("tailfault.agent")
            if is_agent and f"{MARK}={mark}".encode() in (process / "environ").read_bytes().split(b"\0"):
                threads = [int(each.read_text().split()[0]) for each in process.glob("task/*/schedstat")]
                used[int(process.name), words[3]] = sum(threads) / 1e9
        except (OSError, UnicodeDecodeError):
            continue
    return used


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--rate", type=int, default=200, help="requests a second")
    parser.add_argument("--capture", action="store_true", help="also measure a capture")
    options = parser.parse_args()
    scenario = {
        "lab": "two-site",
        "workloads": {"api": {"kind": "http", "rate": f"{options.rate}/s"}},
        "faults": {"nothing": {"kind": "placebo", "link": "wan", "direction": "both"}},
        "schedule": {
            "duration": f"{options.seconds + 3}s",
            "timeline": [{"fault": "nothing", "at": "1s", "for": "1s"}],
        },
        "telemetry": {"capture": options.capture},
    }
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "cost.yaml"), Path(folder, "out")
        file.write_text(json.dumps(scenario))
        command = [sys.executable, "-m", "tailfault", "run", str(file), "--out", str(out)]
        with subprocess.Popen(command, env={**os.environ, MARK: folder}, stdout=subprocess.DEVNULL) as run:
            while not (out / "run.json").exists():
                if run.poll() is not None:
                    return 2
                time.sleep(0.1)
            time.sleep(1)
            before, began = agents_cpu_s(folder), time.monotonic()
            time.sleep(options.seconds)
            after, took_s = agents_cpu_s(folder), time.monotonic() - began
    if not before or before.keys() != after.keys():
        sys.exit("the agents did not last through the measurement")
    shares = {key: (after[key] - before[key]) / took_s for key in before}
    for (_, module), share in sorted(shares.items()):
        print(f"{module:28}{share:7.2%} of a core")
    return int(any(share > LIMIT for (_, module), share in shares.items() if "capturer" not in module))


if __name__ == "__main__":
    sys.exit(main())
