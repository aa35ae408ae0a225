"""How long `tailfault analyze` takes to import a large log, and in how much memory.

python -m benchmarks.scale.analyze_import [--rows 10000000]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from benchmarks.scale.timing import apart, time_step
from tailfault.importers.imported_run import ImportOptions, import_run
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
    import_run(
        ImportOptions(log, log.with_name("faults.csv"), randomised=True), log.with_name(log.suffix[1:])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the import of a large made-up log.")
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        apart(write_logs, Path(scratch), rows)
        for name in ("requests.csv", "requests.parquet"):
            for step in (read, read_and_save):
                _, cost = time_step(step, Path(scratch, name))
                print(f"{name}, {step.__name__}: {cost}", flush=True)


if __name__ == "__main__":
    main()
