"""A small run, and ways to write it, for the tests of the store."""

import pyarrow as pa

from tailfault.records import Sample
from tailfault.store.model import Delivery, FaultInfo, Manifest, Window, WorkloadInfo
from tailfault.store.writer import RunWriter

MANIFEST = Manifest(
    version="0",
    name="small",
    started_at="2030-01-01T00:00:00Z",
    seed=1,
    load=1,
    lab="two-site",
    mode="switchback",
    warmup_s=0,
    duration_s=3,
    workloads={
        "api": WorkloadInfo(
            kind="http",
            description="",
            target="simulated",
            simulated=True,
            relayed=False,
            streams=False,
            peak_rps=2,
            offered_rps=2,
            planned=6,
            timeout_s=1,
        )
    },
    faults={"slow": FaultInfo(kind="delay", link="wan", description="")},
    objectives=(),
    windows=tuple(
        Window(
            index=index,
            block=0,
            condition=condition,
            faults=() if condition == "control" else (condition,),
            start_s=index,
            end_s=index + 0.75,
            washout_end_s=index + 1,
        )
        for index, condition in enumerate(["control", "slow", "control"])
    ),
)
DELIVERY = Delivery(window=1, fault="slow", confirmed=True, began_s=1.0, ended_s=1.75, packets={"api": 9})


def requests_of_second(second):
    """Two requests, in the order in which they ended, not that in which they were due."""
    return pa.table(
        {
            "workload": ["api", "api"],
            "due_s": [second + 0.5, second + 0.0],
            "latency_ms": [10.0, 1000.0],
            "outcome": ["ok", "timeout"],
            "status": [200, None],
        }
    )


def write_seconds(folder, seconds=3):
    """A writer that has saved and settled the first `seconds` of the run, and is still open."""
    writer = RunWriter(folder, MANIFEST, "seed: 1\n")
    for second in range(seconds):
        writer.add_requests(requests_of_second(second))
        writer.add_samples([Sample(second + 1.0, "generator", "lag_ms", 0.2)])
        if second == 1:
            writer.add_delivery(DELIVERY)
            gap = {"workload": "api", "due_s": 1.0, "began_s": 1.2, "gap_ms": 800.0, "fatal": True}
            writer.add_gaps(pa.Table.from_pylist([gap]))
        writer.settle(second + 1.0)
    return writer
