"""How often the diagnosis names the right mechanism on the real lab, with the faults' names and kinds hidden.

    python benchmarks/diagnosis.py [--runs 10] [--seed 1] [--keep DIR]

Each run plays every fault on two workloads. Both are relayed to a small server on loopback, which tells one
of them its own time and not the other. With --keep, runs that DIR already holds are scored and not played.
"""

import argparse
import asyncio
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tailfault.analysis.analyse import analyse
from tailfault.store.model import FaultInfo
from tailfault.store.reader import open_run
from tailfault.store.run import Run

THINK_S, SLOW_THINK_S = 0.01, 0.15
BODY_BYTES = 6000
WORKLOADS = ("server-timing", "no-server-timing")
TRUTH = {
    "bloat": "queueing",
    "black-hole": "black_hole",
    "flap": "retransmit_timeouts",
    "delay": "longer_path",
    "protect-path": "longer_path",
    "slow-server": "server_backlog",
}


def scenario(port: int, slow_flag: Path) -> dict[str, object]:
    faults = {
        "bloat": {"kind": "queue_bloat", "buffer": "150ms"},
        "black-hole": {"kind": "mtu_mismatch"},
        "flap": {"kind": "link_flap", "down": "300ms"},
        "delay": {"kind": "delay", "delay": "80ms"},
        "protect-path": {"kind": "protection_switch", "outage": "2ms", "delay": "40ms"},
        "slow-server": {
            "kind": "command",
            "start": ["touch", str(slow_flag)],
            "stop": ["rm", "-f", str(slow_flag)],
        },
    }
    workload = {"kind": "http", "rate": "60/s", "body": "x" * BODY_BYTES, "timeout": "1s"}
    return {
        "version": 1,
        "lab": "two-site",
        "workloads": {name: workload | {"url": f"http://127.0.0.1:{port}/{name}"} for name in WORKLOADS},
        "faults": {name: fault | {"link": "wan"} for name, fault in faults.items()},
        "schedule": {"blocks": 6, "window": "0.8s", "washout": "0.35s", "warmup": "0.5s"},
    }


async def answer(slow_flag: Path, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, asyncio.IncompleteReadError), closing(writer):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(BODY_BYTES)
            began = time.monotonic()
            await asyncio.sleep(SLOW_THINK_S if slow_flag.exists() else THINK_S)
            timing = f"Server-Timing: total;dur={1000 * (time.monotonic() - began):.2f}\r\n"
            told = head.startswith(f"POST /{WORKLOADS[0]} ".encode())
            writer.write(f"HTTP/1.1 200 OK\r\n{timing * told}Content-Length: 0\r\n\r\n".encode())


async def play(seed: int, out: Path) -> None:
    """A run that breaks down is scored like any other, and what it could not blame counts as wrong."""
    with tempfile.TemporaryDirectory() as scratch:
        slow_flag, file = Path(scratch, "slow"), Path(scratch, "scenario.yaml")
        server = await asyncio.start_server(partial(answer, slow_flag), "127.0.0.1", 0, backlog=1024)
        file.write_text(json.dumps(scenario(server.sockets[0].getsockname()[1], slow_flag)))
        command = ["tailfault", "run", str(file), "--out", str(out), "--seed", str(seed), "--yes"]
        ran = await asyncio.to_thread(
            subprocess.run, [sys.executable, "-m", *command], capture_output=True, text=True
        )
        server.close()
    if not (out / "summary.json").exists():
        sys.exit(f"tailfault run ended with {ran.returncode}:\n{ran.stdout}{ran.stderr}")
    if ran.returncode:
        print(f"The run with seed {seed} ended with {ran.returncode}.", flush=True)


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


def mechanisms(folder: Path, seed: int) -> dict[tuple[str, str], str]:
    shuffled = random.Random(seed).sample(list(TRUTH), len(TRUTH))
    alias = {name: f"fault-{number}" for number, name in enumerate(shuffled)}
    diagnoses = analyse(disguised(open_run(folder), alias)).summary.diagnoses
    found = {(each.fault, each.workload): each.mechanism for each in diagnoses}
    return {
        (fault, workload): found.get((alias[fault], workload), "not blamed")
        for fault in TRUTH
        for workload in WORKLOADS
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Score the diagnosis on runs of the two-site lab.")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1, help="that of the first run")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where the run folders stay")
    arguments = parser.parse_args()
    tallies: dict[tuple[str, str], Counter[str]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(arguments.seed, arguments.seed + arguments.runs):
            folder = (arguments.keep or Path(scratch)) / f"seed-{seed}"
            if not folder.exists():
                asyncio.run(play(seed, folder))
            for case, mechanism in mechanisms(folder, seed).items():
                tallies.setdefault(case, Counter())[mechanism] += 1
    for (fault, workload), tally in tallies.items():
        right = tally.pop(TRUTH[fault], 0)
        others = "".join(f"; {mechanism} in {count}" for mechanism, count in tally.items())
        print(f"{fault:13} {workload:17} {TRUTH[fault]} in {right} of {arguments.runs}{others}")


if __name__ == "__main__":
    main()
