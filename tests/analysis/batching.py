"""A made-up steady run of a batching server, whose tokens slow down the more streams are in flight."""

import heapq
from dataclasses import replace

import numpy as np
import pandas as pd

from tests.analysis.simulate import Stream, _frame, simulate

TOKENS = (100, 500)
ALONE_MS = 20
SATURATED_RPS = 16
_PER_STREAM_MS = 1000 / SATURATED_RPS / np.mean(TOKENS)
_TTFT_MS = 80


def settled_tpot_ms(rate):
    return ALONE_MS / (1 - rate / SATURATED_RPS)


def batching(rate, warmup_s, duration_s, seed):
    """It starts empty, and the nearer `rate` is to saturation, the longer its batch takes to settle."""
    random = np.random.default_rng(seed)
    due_s = np.sort(random.uniform(0, duration_s, random.poisson(rate * duration_s)))
    first_s, tokens = due_s + _TTFT_MS / 1000, random.integers(*TOKENS, len(due_s))
    at_s, steps = _steps(first_s, tokens)
    joined = np.interp(first_s, at_s, steps)
    last_s = np.interp(joined + tokens, steps, at_s)
    requests = {
        "workload": "chat",
        "source": 0,
        "due_s": due_s,
        "lag_ms": 0.05,
        "outcome": "ok",
        "output_tokens": tokens + 1.0,
        "tpot_ms": 1000 * (last_s - first_s) / tokens,
        **dict.fromkeys(["ttft_ms", "first_answer_ms"], float(_TTFT_MS)),
        **dict.fromkeys(["latency_ms", "last_token_ms"], 1000 * (last_s - due_s)),
    }
    parts = []
    for edges_s in (0, warmup_s), (warmup_s, duration_s), (duration_s, np.inf):
        since_s, until_s = np.clip(first_s, *edges_s), np.clip(last_s, *edges_s)
        made = np.round(np.interp(until_s, at_s, steps) - np.interp(since_s, at_s, steps))
        part = {
            "workload": "chat",
            "due_s": due_s,
            "began_s": random.uniform(since_s, until_s),
            "fatal": False,
        }
        part |= {"since_s": since_s, "until_s": until_s, "tokens": made}
        parts.append(pd.DataFrame(part | {"gap_ms": 1500 * (until_s - since_s) / made.clip(1)})[made > 0])
    run = simulate({"chat": Stream(rate=1, timeout_s=600)}, warmup_s=warmup_s, duration_s=duration_s)
    return replace(
        run, request_columns=_frame("requests", [pd.DataFrame(requests)]), gap_columns=_frame("gaps", parts)
    )


def _steps(first_s, tokens):
    """When the batch changed, and how many tokens a stream that was always there had by then."""
    at_s, steps, ends = [0.0], [0.0], []
    for arrival_s, length in zip([*first_s, np.inf], [*tokens, 0], strict=True):
        while True:
            step_s = (ALONE_MS + _PER_STREAM_MS * len(ends)) / 1000
            if not ends or (left_s := at_s[-1] + (ends[0] - steps[-1]) * step_s) > arrival_s:
                break
            at_s.append(left_s)
            steps.append(heapq.heappop(ends))
        if length:
            steps.append(steps[-1] + (arrival_s - at_s[-1]) / step_s)
            at_s.append(arrival_s)
            heapq.heappush(ends, steps[-1] + length)
    return at_s, steps
