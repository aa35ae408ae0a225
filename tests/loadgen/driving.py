"""Drives a real worker process as the controller does."""

import time
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from tailfault.loadgen.client.orders import Job
from tailfault.loadgen.client.records import LoadUpdate
from tailfault.records import Sample
from tailfault.wire.child import Child
from tailfault.workloads.kinds import WORKLOAD_KINDS
from tailfault.workloads.workload import Grid
from tests.rigs.forks import ForkServer

_WITH_LOCUST = ForkServer("locust")


def job(name, duration_s=1.0, address=None, kind="http", **settings):
    if kind == "llm" and "trace" not in settings:
        settings.setdefault("arrivals", "constant")
    workload = WORKLOAD_KINDS[kind].model_validate(settings)
    return Job(workload.traffic(name, 1.0, Grid(duration_s), seed=1), address)


class PreparedNode:
    """Runs some Python in the worker's process before the worker itself, and keeps hold of that process.

    Locust is imported by then, unless the `server` is one that has imported nothing.
    """

    name = "a test node"

    def __init__(self, preamble="", server=_WITH_LOCUST):
        self._preamble = preamble
        self._server = server

    def start(self, role, module):
        main = f"import runpy\nrunpy.run_module({module!r}, run_name='__main__')"
        after_fork = "import sys\nif 'gevent' in sys.modules: sys.modules['gevent'].reinit()"
        self.child = Child(role, self._server.start(f"{after_fork}\n{self._preamble}\n{main}"))
        return self.child


@dataclass
class Result:
    zero: float
    took_s: float
    updates: list[LoadUpdate]

    @property
    def requests(self) -> pd.DataFrame:
        table = pa.concat_tables(update.requests for update in self.updates)
        return table.to_pandas().sort_values("due_s", ignore_index=True)

    @property
    def gaps(self) -> pd.DataFrame:
        return pa.concat_tables(update.gaps for update in self.updates).to_pandas()

    @property
    def samples(self) -> list[Sample]:
        return [sample for update in self.updates for sample in update.samples]

    def of(self, workload) -> pd.DataFrame:
        return self.requests.query("workload == @workload").reset_index(drop=True)


def run(generator, jobs, edges_s=(), actions=(), end=None):
    """`actions` are pairs of a time in the run and something to do then."""
    generator.load(jobs, end)
    zero = time.monotonic() + 0.1
    generator.start(zero, edges_s)
    waiting = list(actions)
    updates = [generator.poll()]
    while not updates[-1].finished:
        assert time.monotonic() - zero < 40, "the run never finished"
        time.sleep(0.02)
        if waiting and time.monotonic() - zero >= waiting[0][0]:
            waiting.pop(0)[1]()
        updates.append(generator.poll())
    return Result(zero, time.monotonic() - zero, updates)
