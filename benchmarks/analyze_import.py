"""How long `tailfault analyze` takes to import a large log, and in how much memory.

python benchmarks/analyze_import.py [--rows 10000000]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from tailfault.importers.foreign_run import Foreign, import_run
from tailfault.importers.request_log import read_request_log

SLOT_S, BLOCKS = 60, 20
CONDITIONS = ["a", "b", "c", "control", "control"]


def write_logs(folder: Path, rows: int) -> None:
    """In order of each request's end, as tools write them."""
    chance = np.random.default_rng(0)
    order = np.concatenate([chance.permutation(CONDITIONS) for _ in range(BLOCKS)])
    lines = [f"{name},{SLOT_S * slot},{SLOT_S * (slot + 0.75)}" for slot, name in enumerate(order)]
    (folder / "faults.csv").write_text("\n".join(["fault,start,end", *lines]))
    latency_ms = chance.lognormal(3, 0.4, rows)
    start_s = np.linspace(0, SLOT_S * len(order), rows) - latency_ms / 1000
    ok = chance.random(rows) > 1e-4
    table = pa.table({"start": start_s.round(6), "latency_ms": latency_ms.round(3), "ok": ok})
    arrow_csv.write_csv(table, folder / "requests.csv")
    pq.write_table(table, folder / "requests.parquet")


def read(log: Path) -> None:
    read_request_log(log)


def read_and_save(log: Path) -> None:
    import_run(Foreign(log, log.with_name("faults.csv"), randomised=True), log.with_name(log.suffix[1:]))


def timed(step: Callable[[Path], None], log: Path) -> None:
    began = time.perf_counter()
    step(log)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    took = f"{time.perf_counter() - began:.1f} s ({time.process_time():.1f} s of CPU with imports)"
    print(f"{log.name}, {step.__name__}: {took}, {peak_mb:,.0f} MB")


def apart(step: Callable[..., None], *arguments: object) -> None:
    """In a process of its own, so that the peak memory is the step's."""
    process = multiprocessing.get_context("spawn").Process(target=step, args=arguments)
    process.start()
    process.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    with tempfile.TemporaryDirectory() as scratch:
        apart(write_logs, Path(scratch), parser.parse_args().rows)
        for name in ("requests.csv", "requests.parquet"):
            for each in (read, read_and_save):
                apart(timed, each, Path(scratch, name))
