"""Hands a worker its share of the schedule a little ahead of time, so that its memory stays flat."""

from collections.abc import Sequence
from math import inf

import numpy as np
from numpy.typing import NDArray

from tailfault.nodes.child import Message
from tailfault.workloads.script import to_text
from tailfault.workloads.traffic import Traffic

AHEAD_S = 20.0
"""Far longer than the silence after which a worker counts as lost."""
_STEP_S = 0.5


class Instalments:
    def __init__(self, traffic: Sequence[Traffic], shares: Sequence[NDArray[np.uint32]]) -> None:
        """`shares` holds, for each workload, the numbers of the requests that are this worker's to send."""
        self._workloads = list(zip(traffic, shares, strict=True))
        self._last_due_s = max((each.due_s[-1] for each in traffic if len(each.due_s)), default=0.0)
        self._told_s = -inf if traffic else inf

    def owed_at(self, now_s: float) -> Message | None:
        until_s = now_s + AHEAD_S
        if until_s < self._told_s + _STEP_S:
            return None
        if until_s > self._last_due_s:
            until_s = inf
        parts = []
        for traffic, share in self._workloads:
            numbers = np.searchsorted(traffic.due_s, [self._told_s, until_s]).astype(share.dtype)
            indexes = share[slice(*np.searchsorted(share, numbers))]
            due_s = np.asarray(traffic.due_s[indexes], np.float64)
            parts.append({"due_s": to_text(due_s.tobytes()), "indexes": to_text(indexes.tobytes())})
        self._told_s = until_s
        return {"type": "schedule", "until_s": until_s, "workloads": parts}
