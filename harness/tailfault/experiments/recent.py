"""The last few seconds' records, for those who watch a run while it shares the CPU with its own load.

They are plain arrays, because an Arrow expression costs far more to set up than these cost to answer.
"""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailfault.records import Outcome


class Ended(NamedTuple):
    """Some of one workload's requests."""

    came_s: NDArray[np.float64]
    due_s: NDArray[np.float64]
    ok: NDArray[np.bool_]
    unsent: NDArray[np.bool_]
    """The generator never sent it, so it says nothing of the service."""
    latency_ms: NDArray[np.float64]
    ttft_ms: NDArray[np.float64]


_NONE = Ended(np.empty(0), np.empty(0), np.empty(0, bool), np.empty(0, bool), np.empty(0), np.empty(0))


def by_workload(now_s: float, requests: pa.Table) -> dict[str, Ended]:
    if not requests.num_rows:
        return {}
    names = requests["workload"].combine_chunks().dictionary_encode()
    numbers = names.indices.to_numpy()
    ok, unsent = (
        pc.equal(requests["outcome"], pa.scalar(outcome.value)).to_numpy()
        for outcome in (Outcome.OK, Outcome.NOT_SENT)
    )
    due_s, latency_ms, ttft_ms = (requests[name].to_numpy() for name in ("due_s", "latency_ms", "ttft_ms"))
    every = Ended(np.full(len(ok), now_s), due_s, ok, unsent, latency_ms, ttft_ms)
    return {
        name: Ended._make(column[numbers == number] for column in every)
        for number, name in enumerate(names.dictionary.to_pylist())
    }


class Recent:
    def __init__(self, memory_s: float) -> None:
        self._memory_s = memory_s
        self._arrivals: deque[tuple[float, Mapping[str, Ended]]] = deque()

    def add(self, now_s: float, ended: Mapping[str, Ended]) -> None:
        self._arrivals.append((now_s, ended))
        while self._arrivals[0][0] < now_s - self._memory_s:
            self._arrivals.popleft()

    def of(self, workload: str) -> Ended:
        parts = [ended[workload] for _, ended in self._arrivals if workload in ended]
        return Ended._make(map(np.concatenate, zip(_NONE, *parts, strict=True)))
