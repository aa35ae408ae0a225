"""Numbers and lists as the analysis's sentences write them."""

import math
from collections.abc import Sequence

from tailfault.analysis.stats.percentiles import label

METRICS = {
    "latency": "latency",
    "ttft": "TTFT",
    "tpot": "TPOT",
    "max_gap": "longest gap",
    "jitter": "jitter",
    "failed": "failed share",
    "deadline_misses": "deadline misses",
}


def figure(value: float, digits: int = 3) -> str:
    """About `digits` significant digits, and never an exponent."""
    if value == 0:
        return "0"
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def duration(ms: float | None, digits: int = 3) -> str:
    """None and infinity stand for a time that falls among failures."""
    if ms is None or math.isinf(ms):
        return "outright failure"
    return f"{figure(ms / 1000, digits)} s" if ms >= 1000 else f"{figure(ms, digits)} ms"


def percent(share: float, digits: int = 2) -> str:
    return f"{figure(100 * share, digits)}%"


def change(effect: float) -> str:
    return f"{round(100 * effect):+,}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(names) if len(names) < 3 else f"{', '.join(names[:-1])} and {names[-1]}"


def measure(metric: str, percentile: float | None) -> str:
    """Such as "p99 TTFT" or "failed share"."""
    return METRICS[metric] if percentile is None else f"{label(percentile)} {METRICS[metric]}"


def typical(metric: str, percentile: float | None, worst_request: bool = False) -> str:
    """The median over windows of each one's percentile, which must not pass for the pooled one."""
    if percentile is None or metric == "failed":
        return METRICS[metric]
    if not worst_request:
        return f"typical {measure(metric, percentile)}"
    return f"typical {'' if metric == 'max_gap' else 'worst '}{METRICS[metric]}"
