"""How long `tailfault report` takes over a large run, how much memory, and how large a page it writes.

    python -m benchmarks.scale.large_run [--rows N] [--keep DIR] [streams] [cameras] [mixed] [killed]

Each run is made up from a seed: an hour's switchback of five faults, with telemetry and SLOs that fail.
`streams` is one LLM workload with every column filled and a gap for each request; `cameras` is 200 cameras;
`mixed` is both and an HTTP workload; `killed` is `streams` left in its spool, to be sealed first.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.scale.timing import apart, time_tailfault
from tailfault.records import CONTROL, LAG_SERIES, Sample
from tailfault.store.model import Delivery, Ending, FaultInfo, Manifest, Objective, Window, WorkloadInfo
from tailfault.store.writer import RunWriter

SHAPES = {"streams": ["llm"], "cameras": ["camera"], "mixed": ["llm", "camera", "http"], "killed": ["llm"]}
ADDED_MS = {"bloat": 300.0, "flap": 80.0, "detour": 20.0, "flood": 5.0, "nothing": 0.0}
BLOCKS, WINDOW_S, SLOT_S, WARMUP_S = 64, 6, 8, 16
DURATION_S = WARMUP_S + BLOCKS * (len(ADDED_MS) + 2) * SLOT_S
CAMERAS = 200
GAUGES = [
    *((source, LAG_SERIES) for source in ("worker", "router-a", "router-b")),
    *((f"router-{end} wan out", name) for end in "ab" for name in ("queue_ms", "backlog_bytes", "link_use")),
    *(("gpu", name) for name in ("server_waiting", "gpu_use", "power_watts")),
]


def plan(kinds: list[str], rows: int, random: np.random.Generator) -> Manifest:
    conditions = [
        str(each) for _ in range(BLOCKS) for each in random.permutation([CONTROL, CONTROL, *ADDED_MS])
    ]
    windows = [
        Window(
            index=index,
            block=index // (len(ADDED_MS) + 2),
            condition=condition,
            faults=() if condition == CONTROL else (condition,),
            start_s=WARMUP_S + index * SLOT_S,
            end_s=WARMUP_S + index * SLOT_S + WINDOW_S,
            washout_end_s=WARMUP_S + (index + 1) * SLOT_S,
        )
        for index, condition in enumerate(conditions)
    ]
    rate = -(-rows // (DURATION_S * len(kinds)))
    workloads = {
        kind: WorkloadInfo(
            kind=kind,
            description="made up",
            target="the simulated server",
            simulated=True,
            relayed=False,
            streams=kind == "llm",
            peak_rps=rate,
            offered_rps=rate,
            planned=rate * DURATION_S,
            timeout_s=2,
            deadline_s=0.1 if kind == "camera" else None,
            sources=CAMERAS if kind == "camera" else 1,
        )
        for kind in kinds
    }
    limits = [(kind, "latency", 99, 400 if kind == "llm" else 100) for kind in kinds]
    limits += [(kind, "ttft" if kind == "llm" else "jitter", 95, 70) for kind in kinds]
    limits += [(kind, "failed", None, 0.01) for kind in kinds]
    return Manifest(
        version="0",
        name="large",
        started_at="2030-01-01T00:00:00Z",
        seed=1,
        load=1,
        lab="two-site",
        mode="switchback",
        warmup_s=WARMUP_S,
        duration_s=DURATION_S,
        workloads=workloads,
        faults={
            name: FaultInfo(kind="delay" if ms else "placebo", link="wan", description=name)
            for name, ms in ADDED_MS.items()
        },
        objectives=tuple(
            Objective(workload=kind, metric=metric, percentile=percentile, limit=limit, during=())
            for kind, metric, percentile, limit in limits
        ),
        windows=tuple(windows),
    )


def requests_of(second: int, info: WorkloadInfo, condition: str, random: np.random.Generator) -> pa.Table:
    """Some are due in the second before, as the records of slow requests come late."""
    count = int(info.offered_rps)
    late = (random.random(count) < 0.05) & (second > 0)
    phases = {name: random.exponential(ms, count) for name, ms in (("lag_ms", 0.05), ("connect_ms", 1))}
    phases["upload_ms"] = random.exponential(2, count)
    phases["wait_ms"] = random.lognormal(3, 0.4, count) + ADDED_MS.get(condition, 0) * random.random(count)
    first_ms = sum(phases.values())
    phases["receive_ms"] = random.uniform(100, 200, count) if info.streams else random.exponential(1, count)
    lost = random.random(count) < (0.05 if condition == "flap" else 0.0005)
    columns = phases | {
        "workload": pa.repeat(info.kind, count),
        "source": random.integers(0, info.sources, count),
        "due_s": second + random.random(count) - late,
        "latency_ms": np.where(lost, 1000 * info.timeout_s, first_ms + phases["receive_ms"]),
        "outcome": pa.array(["ok", "timeout"]).take(lost.astype(int)),
        "error": pa.array([None, "no answer in 2 s"]).take(lost.astype(int)),
        "status": np.full(count, 200),
        "bytes_sent": random.integers(500, 90_000, count),
        "bytes_received": random.integers(500, 90_000, count),
        "server_ms": random.lognormal(2, 0.3, count),
        "retransmits": 3 * lost,
        "retransmit_timeouts": 2 * lost,
        "rtt_ms": random.uniform(9, 11, count),
    }
    if info.streams:
        tokens = random.integers(10, 40, count)
        columns |= {
            "ttft_ms": first_ms,
            "first_answer_ms": first_ms + 1,
            "last_token_ms": first_ms + phases["receive_ms"],
            "tpot_ms": phases["receive_ms"] / (tokens - 1),
            "max_gap_ms": random.uniform(20, 30, count),
            "output_tokens": tokens,
            "tokens_from": pa.repeat("usage", count),
            "input_tokens": random.integers(10, 4000, count),
            "cached_tokens": random.integers(0, 10, count),
        }
    return pa.table(columns)


def gaps_of(requests: pa.Table) -> pa.Table:
    began_s = requests["due_s"].to_numpy() + requests["ttft_ms"].to_numpy() / 1000
    columns = {"began_s": began_s, "gap_ms": requests["max_gap_ms"], "fatal": requests["error"].is_valid()}
    return pa.table({"workload": requests["workload"], "due_s": requests["due_s"]} | columns)


def samples_of(second: int, random: np.random.Generator) -> list[Sample]:
    return [
        Sample(second + tick / 10, source, series, random.exponential(0.1))
        for tick in range(10)
        for source, series in GAUGES
    ]


def make(folder: Path, shape: str, rows: int) -> None:
    random = np.random.default_rng(1)
    manifest = plan(SHAPES[shape], rows, random)
    writer = RunWriter(folder, manifest, "seed: 1\n")
    faulty = [window for window in manifest.windows if window.faults]
    under = {second: w.condition for w in faulty for second in range(int(w.start_s), int(w.end_s))}
    for second in range(DURATION_S):
        for info in manifest.workloads.values():
            requests = requests_of(second, info, under.get(second, CONTROL), random)
            writer.add_requests(requests)
            if info.streams:
                writer.add_gaps(gaps_of(requests))
        writer.add_samples(samples_of(second, random))
    packets = dict.fromkeys(manifest.workloads, 1000)
    for window in faulty:
        times = {"began_s": window.start_s, "ended_s": window.end_s}
        writer.add_delivery(
            Delivery(window=window.index, fault=window.condition, confirmed=True, packets=packets, **times)
        )
    if shape == "killed":
        writer.settle(DURATION_S)
        writer.close()
    else:
        writer.finish(Ending(how="completed"))


def measure(parent: Path, shape: str, rows: int) -> str:
    folder = parent / f"{shape}-{rows}"
    if shape == "killed":
        folder = Path(tempfile.mkdtemp(prefix=f"{folder.name}-", dir=parent))  # reporting uses it up
    if not (folder / "windows.json").exists():
        apart(make, folder, shape, rows)
    cost = time_tailfault("report", folder)
    return (
        f"{shape}: {rows:,} requests: {cost}, report {(folder / 'report.html').stat().st_size / 1e6:.1f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time `tailfault report` over large made-up runs.")
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=f"any of {', '.join(SHAPES)}; default all")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="make the runs here, or use those that are")
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - set(SHAPES):
        parser.error(f"unknown shape: {', '.join(unknown)}")
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
    for shape in arguments.shapes or SHAPES:
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(arguments.keep or Path(scratch), shape, arguments.rows), flush=True)


if __name__ == "__main__":
    main()
