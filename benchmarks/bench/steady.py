"""What a tool spends, and what the server gets from it, over the steady middle of a run."""

import time
from dataclasses import dataclass
from statistics import median

import psutil
import pyarrow.parquet as pq
from pandas import DataFrame

from benchmarks.bench.server import Server
from benchmarks.bench.tools import Running

WARM_UP_S = 2
_COOL_DOWN_S = 1


@dataclass(frozen=True)
class Stretch:
    seconds: float
    cpu_s: float
    requests: int
    tokens: int
    bytes_in: int
    stolen_s: float
    """How long a hypervisor kept the machine's cores waiting, which delays every tool's timers."""

    @property
    def requests_per_s(self) -> float:
        return self.requests / self.seconds

    @property
    def cores(self) -> float:
        return self.cpu_s / self.seconds

    @property
    def stolen_cores(self) -> float:
        return self.stolen_s / self.seconds


def run_seconds(quick: bool) -> int:
    return 5 if quick else 15


def rounds(quick: bool) -> range:
    return range(1 if quick else 3)


def steady_stretch(run: Running, server: Server, seconds: float) -> Stretch:
    """Start-up and the final report are left out, for every tool alike."""
    run.await_load(server)
    time.sleep(WARM_UP_S)
    first, first_cpu_s, first_stolen_s = server.counts(), run.cpu_s(), psutil.cpu_times().steal
    time.sleep(seconds - WARM_UP_S - _COOL_DOWN_S)
    last, last_cpu_s = server.counts(), run.cpu_s()
    return Stretch(
        last.at - first.at,
        last_cpu_s - first_cpu_s,
        last.requests - first.requests,
        last.tokens - first.tokens,
        last.bytes_in - first.bytes_in,
        psutil.cpu_times().steal - first_stolen_s,
    )


def records_of(run: Running) -> DataFrame:
    """Waits for tailfault's run folder. A run that its own lag made inconclusive has one too."""
    run.finish(codes=(0, 3))
    return pq.read_table(run.folder / "out/requests.parquet").to_pandas()


def failures_in(records: DataFrame) -> int:
    return int((records["outcome"] != "ok").sum())


def spread(values: list[float], form: str) -> str:
    """The median, and the range of the rounds."""
    if not values:
        return "not installed"
    ends = f" ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else ""
    return f"{median(values):{form}}{ends}"
