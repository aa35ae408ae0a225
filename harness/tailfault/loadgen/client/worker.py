"""The controller's end of one worker: its clock, its records, and whether it is still there."""

import time
from collections.abc import Sequence
from math import inf

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailfault.loadgen.client.records import LoadUpdate, RecordDecoder, joined
from tailfault.nodes.child import Child, Message
from tailfault.records import LAG_SERIES, Sample
from tailfault.store.tables import STAGES
from tailfault.workloads.script import to_text
from tailfault.workloads.traffic import Traffic

AHEAD_S = 20.0
"""Far longer than the silence after which a worker counts as lost."""
_STEP_S = 0.5

MAX_SILENCE_S = 5.0
SET_UP_S = 60.0

_CLOSE_ENOUGH_S = 0.0002
_CLOCK_PATIENCE_S = 1.0
_LEAST_CLOCK_TRIPS = 8


class ScheduleFeed:
    """Gives a worker its schedule a little ahead, so that its memory does not grow with the run."""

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


class WorkerClient:
    def __init__(self, child: Child, source: str, patience_s: float = MAX_SILENCE_S) -> None:
        """`source` names its lag in the telemetry. It is lost after `patience_s` of silence."""
        self.child = child
        self.decoder = RecordDecoder((), ())
        self.feed = ScheduleFeed((), ())
        self.clock_offset_s = 0.0
        """What to add to our monotonic clock to get the worker's."""
        self.clock_error_s = inf
        self._source = source
        self._patience_s = patience_s
        self._zero: float | None = None
        self._settled_s = 0.0
        self._finished = False
        self._failure: str | None = None
        self._polled_at = 0.0
        self._silence_s = 0.0

    def measure_clock(self) -> None:
        """The worker read its clock somewhere within each round trip, and the offset must fit them all."""
        lowest, highest, trips = -inf, inf, 0
        deadline = time.monotonic() + _CLOCK_PATIENCE_S
        while trips < _LEAST_CLOCK_TRIPS or (
            highest - lowest > _CLOSE_ENOUGH_S and time.monotonic() < deadline
        ):
            sent = time.monotonic()
            self.child.send({"type": "clock"})
            theirs = self.child.expect("clock", SET_UP_S)["now"]
            lowest, highest = max(lowest, theirs - time.monotonic()), min(highest, theirs - sent)
            trips += 1
        # A range that holds zero is what a shared clock looks like.
        self.clock_offset_s = 0.0 if lowest <= 0 <= highest else (lowest + highest) / 2
        self.clock_error_s = max(abs(bound - self.clock_offset_s) for bound in (lowest, highest))

    def start(self, zero: float, edges_s: Sequence[float]) -> None:
        self.child.send({"type": "start", "zero": zero + self.clock_offset_s, "edges_s": edges_s})
        self._zero = zero
        self._polled_at = time.monotonic()

    def top_up(self) -> None:
        now_s = 0.0 if self._zero is None else time.monotonic() - self._zero
        if not self._finished and (part := self.feed.owed_at(now_s)):
            self.child.send(part)

    def poll(self) -> LoadUpdate:
        self.top_up()
        requests, gaps, stages = [], [], []
        samples: list[Sample] = []
        messages = [] if self._finished else self.child.drain()
        for batch in (message for message in messages if message["type"] == "batch"):
            requests.append(self.decoder.requests(batch))
            if batch["gaps"]:
                gaps.append(self.decoder.gaps(batch))
            if batch["stages"]:
                stages.append(pa.Table.from_pylist(batch["stages"], STAGES))
            samples += [Sample(at_s, self._source, LAG_SERIES, lag_ms) for at_s, lag_ms in batch["lags"]]
            self._settled_s, self._finished = batch["settled_s"], batch["last"]
        if not self._finished and (failure := self._diagnose(messages)):
            self._failure, self._finished = failure, True
            self.child.process.kill()
            if self._zero is not None:
                requests.append(self.decoder.lost(time.monotonic() - self._zero, failure))
        notices = tuple(message["text"] for message in messages if message["type"] == "notice")
        return LoadUpdate(
            requests=joined(requests, "requests"),
            gaps=joined(gaps, "gaps"),
            stages=joined(stages, "stages"),
            samples=samples,
            settled_s=self._settled_s,
            finished=self._finished,
            failure=self._failure,
            notices=notices,
        )

    def stop(self) -> None:
        if self._zero is None:
            self._finished = True
        else:
            self.top_up()  # it owes a record for all that is due by now
            self.child.send({"type": "stop"})

    def _diagnose(self, messages: Sequence[Message]) -> str | None:
        for message in messages:
            if message["type"] == "error":
                return f"{self.child.name}: {message['message']}"
        if self.child.gone:
            return self.child.exit_reason()
        now = time.monotonic()
        if messages or self._zero is None:
            self._silence_s = 0.0
        else:
            # A long pause between polls is ours, as after Ctrl-Z, and the worker's news may not be read yet.
            self._silence_s += min(now - self._polled_at, 1.0)
        self._polled_at = now
        if self._silence_s > self._patience_s:
            return f"{self.child.name} said nothing for {self._patience_s:g} s"
        return None
