"""Small requests: how many for a second of CPU, and how punctually."""

from statistics import median

import numpy as np

from benchmarks.bench import tools
from benchmarks.bench.rows import Row
from benchmarks.bench.server import Server, serving
from benchmarks.bench.steady import (
    WARM_UP_S,
    failures_in,
    records_of,
    rounds,
    run_seconds,
    spread,
    steady_stretch,
)

_PACED_RATE = 2000


def measure(quick: bool) -> list[Row]:
    return [_cost(quick), _punctuality(quick)]


def _cost(quick: bool) -> Row:
    """tailfault's loop is open, so it is given the rate that the faster peer has just reached."""
    seconds, failed = run_seconds(quick), 0
    peers = {"Locust": tools.locust} | ({"k6": tools.k6} if tools.peer("k6") else {})
    per_cpu_s: dict[str, list[float]] = {"tailfault": [], "Locust": [], "k6": []}
    rates = []
    for _ in rounds(quick):
        reached = []
        for name, start in peers.items():
            with serving() as server, start(server, seconds) as run:
                stretch = steady_stretch(run, server, seconds)
                run.finish()
            per_cpu_s[name].append(stretch.requests / stretch.cpu_s)
            reached.append(stretch.requests / stretch.seconds)
        rates.append(max(reached))
        with serving() as server, tools.tailfault({"small": tools.small(server, rates[-1])}, seconds) as run:
            stretch = steady_stretch(run, server, seconds)
            failed += failures_in(records_of(run))
        per_cpu_s["tailfault"].append(stretch.requests / stretch.cpu_s)

    ours = median(per_cpu_s["tailfault"])
    ratios = {name: ours / median(per_cpu_s[name]) for name in peers}
    return Row(
        "small requests per CPU-second",
        f"{ours:,.0f}: " + ", ".join(f"{ratio:.2f}x {name}" for name, ratio in ratios.items()),
        "3x Locust, 1x k6",
        not failed and ratios["Locust"] >= 3 and ratios["k6"] >= 1 if "k6" in ratios else None,
        (
            *(f"{name}: {spread(values, ',.0f')}" for name, values in per_cpu_s.items()),
            f"at {spread(rates, ',.0f')} requests/s; {failed} of tailfault's failed or were not sent",
        ),
    )


def _punctuality(quick: bool) -> Row:
    seconds, failed = run_seconds(quick), 0
    recorded: list[float] = []
    seen: dict[str, list[float]] = {"tailfault": [], "k6": []}
    for _ in rounds(quick):
        with (
            serving() as server,
            tools.tailfault({"small": tools.small(server, _PACED_RATE)}, seconds) as run,
        ):
            records = records_of(run)
            seen["tailfault"].append(_lateness_ms(server))
        failed += failures_in(records)
        recorded.append(float(records["lag_ms"].quantile(0.99)))
        if tools.peer("k6"):
            with serving() as server, tools.k6(server, seconds, _PACED_RATE) as run:
                run.finish()
                seen["k6"].append(_lateness_ms(server))
    return Row(
        f"send lag p99 at {_PACED_RATE:,} requests/s",
        f"{median(recorded):.3f} ms",
        "0.25 ms",
        not failed and max(median(recorded), median(seen["tailfault"])) <= 0.25,
        (
            f"by tailfault's records: {spread(recorded, '.3f')} ms; {failed} failed or were not sent",
            *(f"by the server's stamps, {name}: {spread(values, '.3f')} ms" for name, values in seen.items()),
        ),
    )


def _lateness_ms(server: Server) -> float:
    """The p99 of arrivals against an even beat, which each second's earliest arrival sets afresh.

    So a tool is not charged for a request that it dropped in an earlier second, nor for a constant delay.
    """
    arrivals = np.sort(server.log().arrivals)[WARM_UP_S * _PACED_RATE :]
    seconds = arrivals[: len(arrivals) // _PACED_RATE * _PACED_RATE].reshape(-1, _PACED_RATE)
    offsets = seconds - np.arange(_PACED_RATE) / _PACED_RATE
    return float(np.quantile(offsets - offsets.min(axis=1, keepdims=True), 0.99)) * 1000
