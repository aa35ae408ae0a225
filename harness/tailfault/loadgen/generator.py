"""The controller's handle on a worker: try each workload once, hand over the schedule, collect the records.

Nothing here imports Locust, and nothing waits on the worker while the load runs.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailfault.loadgen.orders import Job, order_for
from tailfault.loadgen.preflight import Preflight, Selector, read_preflight
from tailfault.loadgen.tally import Tally
from tailfault.nodes.child import Message
from tailfault.nodes.node import Node
from tailfault.records import LAG_SERIES, Sample
from tailfault.store.tables import GAPS, REQUESTS, STAGES
from tailfault.workloads.script import to_text

__all__ = ["SOURCE", "Generator", "Harvest", "Job", "Preflight", "Selector"]

SOURCE = "generator"
MAX_SILENCE_S = 5.0

_WORKER = "tailfault.loadgen.worker"
_SET_UP_S = 60.0
_MOST_ADDRESSES = 4


@dataclass(frozen=True)
class Harvest:
    """What has come in since the previous poll."""

    requests: pa.Table
    gaps: pa.Table
    stages: pa.Table
    samples: list[Sample]
    settled_s: float
    """Every request due before this has been handed over with its true outcome."""
    finished: bool
    """Nothing more will come, whether the run is complete, was stopped or has failed."""
    failure: str | None


class Generator:
    def __init__(self, node: Node) -> None:
        self._child = node.start("the generator", _WORKER)
        self._tally = Tally(())
        self._zero: float | None = None
        self._settled_s = 0.0
        self._finished = False
        self._failure: str | None = None
        self._polled_at = 0.0
        self._silence_s = 0.0

    def preflight(self, jobs: Sequence[Job]) -> dict[str, Preflight]:
        """Sends one request for each workload, all at once, and records none of them.

        A pipeline has a result for each of its stages too, under that call's name.
        """
        orders = [order_for(job, trial=True) for job in jobs]
        self._child.send({"type": "preflight", "jobs": orders, "most_addresses": _MOST_ADDRESSES})
        longest_s = max((job.traffic.timeout_s for job in jobs), default=0)
        results = self._child.expect("preflight", _SET_UP_S + _MOST_ADDRESSES * longest_s)["results"]
        calls = {each.name: each for job in jobs for each in (job.traffic, *job.traffic.calls)}
        return {name: read_preflight(result, calls[name]) for name, result in results.items()}

    def load(self, jobs: Sequence[Job]) -> None:
        orders = [
            order_for(job, trial=False)
            | {
                "due_s": to_text(np.asarray(job.traffic.due_s, np.float64).tobytes()),
                "duration_s": job.traffic.duration_s,
            }
            for job in jobs
        ]
        self._child.send({"type": "load", "jobs": orders})
        self._tally = Tally([job.traffic for job in jobs])
        self._child.expect("ready", _SET_UP_S)

    def start(self, zero: float, edges_s: Sequence[float], clock_offset_s: float = 0.0) -> None:
        """`zero` is a `time.monotonic()` just ahead. `edges_s` only cut the gaps table."""
        self._child.send(
            {"type": "start", "zero": zero + clock_offset_s, "edges_s": sorted(map(float, edges_s))}
        )
        self._zero = zero
        self._polled_at = time.monotonic()

    def poll(self) -> Harvest:
        requests, gaps, stages = ([schema.empty_table()] for schema in (REQUESTS, GAPS, STAGES))
        samples: list[Sample] = []
        if not self._finished:
            messages = self._child.drain()
            for batch in (message for message in messages if message["type"] == "batch"):
                requests.append(self._tally.requests(batch))
                gaps.append(self._tally.gaps(batch))
                stages.append(pa.Table.from_pylist(batch["stages"], STAGES))
                samples += [Sample(at_s, SOURCE, LAG_SERIES, lag_ms) for at_s, lag_ms in batch["lags"]]
                self._settled_s, self._finished = batch["settled_s"], batch["last"]
            if not self._finished and (failure := self._diagnose(messages)):
                self._failure, self._finished = failure, True
                self._child.process.kill()
                if self._zero is not None:
                    requests.append(self._tally.lost(time.monotonic() - self._zero, failure))
        tables = pa.concat_tables(requests), pa.concat_tables(gaps), pa.concat_tables(stages)
        return Harvest(*tables, samples, self._settled_s, self._finished, self._failure)

    def stop(self) -> None:
        """Asks the worker to end now. Requests in flight become `interrupted`; poll until finished."""
        if self._zero is None:
            self._finished = True
        else:
            self._child.send({"type": "stop"})

    def close(self) -> None:
        self._child.close()

    def _diagnose(self, messages: Sequence[Message]) -> str | None:
        for message in messages:
            if message["type"] == "error":
                return f"{self._child.name}: {message['message']}"
        if self._child.gone:
            return self._child.obituary()
        now = time.monotonic()
        if messages or self._zero is None:
            self._silence_s = 0.0
        else:
            # A long pause between polls is ours, as after Ctrl-Z, and the worker's news may not be read yet.
            self._silence_s += min(now - self._polled_at, 1.0)
        self._polled_at = now
        if self._silence_s > MAX_SILENCE_S:
            return f"{self._child.name} said nothing for {MAX_SILENCE_S:g} s"
        return None
