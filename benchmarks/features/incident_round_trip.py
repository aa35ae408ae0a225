"""Whether an incident survives being recorded, imported and played again, on the real two-site lab.

    python -m benchmarks.features.incident_round_trip [--keep DIR]

A hidden timeline is run while `ping` (iputils) and a capture watch. Only those two files are imported, with
the workload's rate, size and timeout. It exits with 1 if an episode or a figure of the replay is off.
With --keep, the runs that DIR already holds are used again.
"""

import argparse
import math
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from tailfault.analysis.stats.percentiles import nearest_rank
from tailfault.units import DURATION

CLOSE_S, SIZES, FIGURES = 0.3, 0.10, 0.20
PERCENTILES = (25, 50, 75, 85, 90, 99)
WORKLOAD = ("--rate", "25/s", "--size", "4kB", "--timeout", "1s")
HIDDEN = """\
version: 1
lab: two-site
workloads:
  requests:
    kind: http
    path: /v2/models/model/infer
    body: {inputs: [{name: x, shape: [1], datatype: BYTES, data: [PADDING]}]}
    rate: 25/s
    timeout: 1s
faults:
  flap: {kind: link_flap, link: wan, down: 1.5s}
  step: {kind: delay, link: wan, delay: 15ms}
  hole: {kind: mtu_mismatch, link: wan, mtu: 1400}
  ping: {kind: command, link: wan, node: edge, start: "exec ping -D -O -i 0.05 198.18.5.2 > 'PING_LOG'"}
telemetry: {capture: true}
schedule:
  duration: 25s
  timeline:
    - {fault: ping, at: 0s, for: 25s}
    - {fault: flap, at: 3s, for: 1.5s}
    - {fault: step, at: 8s, for: 6s}
    - {fault: hole, at: 17s, for: 3s}
"""


class Played(NamedTuple):
    at_s: float
    length_s: float
    size: float | None


def tailfault(*words: str | Path) -> None:
    """An SLO that fails is what an incident is."""
    code = subprocess.run([sys.executable, "-m", "tailfault", *map(str, words)], check=False).returncode
    if code not in (0, 1, 3):
        sys.exit(f"tailfault {words[0]} exited with {code}")


def record(folder: Path) -> None:
    text = HIDDEN.replace("PADDING", "x" * 3930).replace("PING_LOG", str(folder / "ping.log"))
    (folder / "hidden.yaml").write_text(text)
    tailfault("run", folder / "hidden.yaml", "--out", folder / "original", "--yes")


def episodes(scenario: dict[str, Any]) -> dict[str, list[Played]]:
    found: dict[str, list[Played]] = {}
    for entry in scenario["schedule"]["timeline"]:
        fault = scenario["faults"][entry["fault"]]
        size = DURATION.parse(fault["delay"]) * 1e3 if "delay" in fault else fault.get("mtu")
        played = Played(DURATION.parse(entry["at"]), DURATION.parse(entry["for"]), size)
        found.setdefault(fault["kind"], []).append(played)
    found.pop("command", None)
    return found


def compare_episodes(folder: Path) -> Iterator[tuple[str, bool]]:
    """The imported clock starts at the first evidence, which is within a ping of the hidden run's start."""
    hidden, imported = (episodes(YAML().load(folder / name)) for name in ("hidden.yaml", "imported.yaml"))
    for kind in sorted(imported.keys() - hidden.keys()):
        yield f"{kind}: invented", False
    for kind, (true,) in hidden.items():
        if len(imported.get(kind, ())) != 1:
            yield f"{kind}: found {len(imported.get(kind, ()))} times", False
            continue
        (found,) = imported[kind]
        early_s, late_s = found.at_s - true.at_s, found.at_s + found.length_s - true.at_s - true.length_s
        yield (
            f"{kind}: start {early_s:+.3f} s, end {late_s:+.3f} s",
            max(abs(early_s), abs(late_s)) <= CLOSE_S,
        )
        yield near(f"{kind}: length in s", true.length_s, found.length_s, SIZES)
        if true.size and found.size:
            yield near(f"{kind}: size", true.size, found.size, SIZES)


def compare_runs(folder: Path) -> Iterator[tuple[str, bool]]:
    original, replay = (latencies(folder / name) for name in ("original", "replay"))
    yield near("failed share", float(np.isinf(original).mean()), float(np.isinf(replay).mean()), FIGURES)
    for percentile in PERCENTILES:
        true, found = nearest_rank(original, percentile), nearest_rank(replay, percentile)
        if math.isinf(true):
            yield f"p{percentile}: censored in the original; the replay's is {found:.4g} ms", True
        else:
            yield near(f"p{percentile} in ms", true, found, FIGURES)


def latencies(run: Path) -> np.ndarray:
    requests = pq.read_table(run / "requests.parquet").to_pandas()
    return np.sort(np.where(requests.outcome == "ok", requests.latency_ms, np.inf))


def near(what: str, true: float, found: float, share: float) -> tuple[str, bool]:
    return f"{what}: {true:.4g} became {found:.4g} ({found / true - 1:+.1%})", abs(found / true - 1) <= share


def round_trip(folder: Path) -> bool:
    if not (folder / "original").exists():
        record(folder)
    if not (folder / "imported.yaml").exists():
        evidence = (folder / "ping.log", folder / "original" / "capture.pcap")
        tailfault("incident", "import", *evidence, *WORKLOAD, "--out", folder / "imported.yaml")
    if not (folder / "replay").exists():
        tailfault("run", folder / "imported.yaml", "--out", folder / "replay", "--yes")
    checks = [*compare_episodes(folder), *compare_runs(folder)]
    print("\n".join(["", *(f"{'ok ' if holds else 'OFF'} {line}" for line, holds in checks)]))
    return all(holds for _, holds in checks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    keep = parser.parse_args().keep
    if not shutil.which("ping"):
        sys.exit("this needs ping, from iputils")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        sys.exit(0 if round_trip(folder) else 1)


if __name__ == "__main__":
    main()
