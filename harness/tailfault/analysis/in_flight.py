"""A fault also strikes the requests in flight, which were due under the condition before it."""

from dataclasses import dataclass

import numpy as np

from tailfault.analysis.arrays import Floats, within
from tailfault.analysis.conditions import History
from tailfault.analysis.percentiles import select
from tailfault.analysis.traffic import Traffic
from tailfault.records import CONTROL


@dataclass(frozen=True)
class Margins:
    """How long before a timeline's fault a request must be due to count as fault-free.

    Each is one length for the whole workload, so no request is kept or dropped for its own outcome.
    """

    request_s: float = 0
    wait_s: float = 0
    """The same for attribution, which files only a stream's wait for its first token under its due time."""

    @classmethod
    def of(cls, traffic: Traffic, history: History) -> "Margins":
        if history.manifest.mode != "timeline":
            return cls()
        request_s = _margin_s(traffic.column("latency_ms"), traffic, history)
        if not traffic.info.streams:
            return cls(request_s, request_s)
        return cls(request_s, _margin_s(traffic.column("ttft_ms"), traffic, history))


def _margin_s(took_ms: Floats, traffic: Traffic, history: History) -> float:
    """Twice the p99 of the successes that met no fault, and never more than the timeout."""
    fault_free = within(traffic.due_s, history.spans(CONTROL, margin_s=0))
    untouched = traffic.ok & fault_free & (took_ms <= until_struck_ms(traffic, history, CONTROL))
    usual_s = select(took_ms[untouched], 99) / 1000
    return float(np.fmin(2 * usual_s, traffic.info.timeout_s)) if traffic.ok.any() else 0


def until_struck_ms(traffic: Traffic, history: History, condition: str) -> Floats:
    """From each request's due time to the next fault that is not `condition`; infinite if none follows."""
    starts_s = sorted(window.start_s for window in history.harmful_windows if window.condition != condition)
    # Requests are in order of time, so each start is the next for one unbroken stretch of them.
    stretches = np.diff(np.searchsorted(traffic.due_s, [-np.inf, *starts_s, np.inf]))
    until_ms: Floats = np.repeat([*starts_s, np.inf], stretches)
    until_ms -= traffic.due_s
    until_ms *= 1000
    return until_ms
