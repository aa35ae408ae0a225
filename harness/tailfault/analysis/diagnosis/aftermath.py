"""How long a fault's harm outlasted it, and how many requests it cost their limit."""

import math
from collections.abc import Sequence

import numpy as np

from tailfault.analysis.arrays import Flags, Span, counts, divide
from tailfault.analysis.percentiles import finite
from tailfault.analysis.power import CLEAR_BELOW
from tailfault.analysis.signals import Signal
from tailfault.analysis.throughput import within_limits
from tailfault.analysis.traffic import Traffic
from tailfault.store.model import Objective

_MOST_STEPS, _REQUESTS_A_STEP = 20, 5


def recovery_s(
    signal: Signal, percentile: float, control: Sequence[Span], afterwards: Sequence[Span]
) -> float | None:
    """The median, over the spans from a fault's end to its washout's, of the wait for a usual stretch."""
    usual = signal.scores(control, [percentile]).log[:, 0]
    if np.isnan(usual).all():
        return None
    ceiling = float(np.nanmedian(usual)) + math.log1p(CLEAR_BELOW)
    waits_s = []
    for span, requests in zip(afterwards, counts(signal.at_s, afterwards).tolist(), strict=True):
        if requests:
            steps = divide(span, min(_MOST_STEPS, max(1, requests // _REQUESTS_A_STEP)))
            healed = np.flatnonzero(signal.scores(steps, [percentile]).log[:, 0] <= ceiling)
            waits_s.append(steps[healed[0]].start_s - span.start_s if len(healed) else math.inf)
    return finite(float(np.median(waits_s))) if waits_s else None


def misses(traffic: Traffic, objectives: Sequence[Objective]) -> Flags | None:
    """The requests that failed, or were over the deadline or a time's highest limit. None with no limit."""
    if traffic.missed_deadline is None and all(each.metric == "jitter" for each in objectives):
        return None
    return ~within_limits(traffic, objectives)
