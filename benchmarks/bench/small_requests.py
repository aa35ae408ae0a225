"""Small requests: how many for a second of CPU, and how punctually."""

from statistics import median

import numpy as np

from benchmarks.bench import tools
from benchmarks.bench.rows import Row
from benchmarks.bench.server import Server, serving
from benchmarks.bench.steady import (
    WARM_UP_S,
    Stretch,
    failures_in,
    records_of,
    rounds,
    run_seconds,
    spread,
    steady_stretch,
)

_PACED_RATE = 2000
_TIMES_LOCUSTS_RATE = 5


def measure(quick: bool) -> list[Row]:
    return [_cost(quick), _punctuality(quick)]


def _cost(quick: bool) -> Row:
    """Every tool runs flat out. tailfault's loop is open, so it is asked for more than it can send."""
    seconds, failed = run_seconds(quick), 0
    peers = {"Locust": tools.locust} | ({"k6": tools.k6} if tools.peer("k6") else {})
    stretches: dict[str, list[Stretch]] = {name: [] for name in ("tailfault", *peers)}
    for _ in rounds(quick):
        for name, start in peers.items():
            with serving() as server, start(server, seconds) as run:
                stretches[name].append(steady_stretch(run, server, seconds))
                run.finish()
        rate = _TIMES_LOCUSTS_RATE * stretches["Locust"][-1].requests_per_s
        with serving() as server, tools.tailfault({"small": tools.small(server, rate)}, seconds) as run:
            stretches["tailfault"].append(steady_stretch(run, server, seconds))
            failed += failures_in(records_of(run).query("outcome != 'not_sent'"))

    per_cpu_s = {name: [each.requests / each.cpu_s for each in own] for name, own in stretches.items()}
    ours = median(per_cpu_s["tailfault"])
    ratios = {name: ours / median(per_cpu_s[name]) for name in peers}
    reached = {name: median(each.requests_per_s for each in own) for name, own in stretches.items()}
    return Row(
        "small requests per CPU-second",
        f"{ours:,.0f}: " + ", ".join(f"{ratio:.2f}x {name}" for name, ratio in ratios.items()),
        "3x Locust, 1x k6",
        not failed and ratios["Locust"] >= 3 and ratios["k6"] >= 1 if "k6" in ratios else None,
        (
            *(f"{name}: {spread(per_cpu_s[name], ',.0f')}, at {reached[name]:,.0f}/s" for name in stretches),
            f"{failed} of the requests that tailfault sent failed",
        ),
    )


def _punctuality(quick: bool) -> Row:
    seconds, failed = run_seconds(quick), 0
    recorded: list[float] = []
    seen: dict[str, list[float]] = {"tailfault": [], "k6": []}
    stretches: dict[str, list[Stretch]] = {"tailfault": [], "k6": []}
    for _ in rounds(quick):
        with (
            serving() as server,
            tools.tailfault({"small": tools.small(server, _PACED_RATE)}, seconds) as run,
        ):
            stretches["tailfault"].append(steady_stretch(run, server, seconds))
            records = records_of(run)
            seen["tailfault"].append(_lateness_ms(server))
        failed += failures_in(records)
        recorded.append(float(records["lag_ms"].quantile(0.99)))
        if tools.peer("k6"):
            with serving() as server, tools.k6(server, seconds, _PACED_RATE) as run:
                stretches["k6"].append(steady_stretch(run, server, seconds))
                run.finish()
                seen["k6"].append(_lateness_ms(server))
    return Row(
        f"send lag p99 at {_PACED_RATE:,} requests/s",
        f"{median(recorded):.3f} ms",
        "0.25 ms",
        not failed and max(median(recorded), median(seen["tailfault"])) <= 0.25,
        (
            f"by tailfault's records: {spread(recorded, '.3f')} ms; {failed} failed or were not sent",
            *(
                f"{name} at the server: {spread(values, '.3f')} ms,"
                f" on {median(each.cores for each in stretches[name]):.2f} cores;"
                f" the hypervisor took {spread([each.stolen_cores for each in stretches[name]], '.3f')}"
                for name, values in seen.items()
                if values
            ),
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
