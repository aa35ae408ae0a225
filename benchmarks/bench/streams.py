"""Streamed answers: how many tokens for a second of CPU, and how truly their first is timed."""

import json
from statistics import median

import numpy as np

from benchmarks.bench import tools
from benchmarks.bench.rows import Row
from benchmarks.bench.server import Server, serving
from benchmarks.bench.steady import failures_in, records_of, rounds, run_seconds, spread, steady_stretch

_RATE = 100


def measure(quick: bool) -> list[Row]:
    seconds, failed = run_seconds(quick), 0
    per_cpu_s: dict[str, list[float]] = {"tailfault": [], "aiperf": []}
    errors_ms: dict[str, list[float]] = {"tailfault": [], "aiperf": []}
    true_ms: dict[str, list[float]] = {"tailfault": [], "aiperf": []}

    def note(name: str, tokens_per_cpu_s: float, reported_ms: float, server: Server) -> None:
        per_cpu_s[name].append(tokens_per_cpu_s)
        true_ms[name].append(float(np.quantile(server.log().first_tokens_s, 0.99)) * 1000)
        errors_ms[name].append(abs(reported_ms - true_ms[name][-1]))

    for _ in rounds(quick):
        with serving() as server, tools.tailfault({"chat": tools.chat(server, _RATE)}, seconds) as run:
            stretch, records = steady_stretch(run, server, seconds), records_of(run)
            failed += failures_in(records)
            note("tailfault", stretch.tokens / stretch.cpu_s, records["ttft_ms"].quantile(0.99), server)
        if tools.peer("aiperf"):
            with serving() as server, tools.aiperf(server, seconds, _RATE) as run:
                stretch = steady_stretch(run, server, seconds)
                run.finish()
                summary = json.loads((run.folder / "out/profile_export_aiperf.json").read_text())
                note("aiperf", stretch.tokens / stretch.cpu_s, summary["time_to_first_token"]["p99"], server)
    return [_cost(per_cpu_s, failed), _exactness(errors_ms, true_ms, failed)]


def _cost(per_cpu_s: dict[str, list[float]], failed: int) -> Row:
    ours = median(per_cpu_s["tailfault"])
    ratio = ours / median(per_cpu_s["aiperf"]) if per_cpu_s["aiperf"] else None
    return Row(
        "streamed tokens per CPU-second",
        f"{ours:,.0f}" + ("" if ratio is None else f": {ratio:.2f}x aiperf"),
        "5x aiperf",
        None if ratio is None else ratio >= 5 and not failed,
        (
            *(f"{name}: {spread(values, ',.0f')}" for name, values in per_cpu_s.items()),
            f"{failed} of tailfault's streams failed or were not sent",
        ),
    )


def _exactness(errors_ms: dict[str, list[float]], true_ms: dict[str, list[float]], failed: int) -> Row:
    ours = median(errors_ms["tailfault"])
    theirs = median(errors_ms["aiperf"]) if errors_ms["aiperf"] else None
    return Row(
        f"error in p99 TTFT at {_RATE} streams/s",
        f"{ours:.2f} ms" + ("" if theirs is None else f": {ours / theirs:.3f} of aiperf's"),
        "2 ms, 0.2 of aiperf's",
        None if theirs is None else ours <= min(2, theirs / 5) and not failed,
        tuple(
            f"{name}: {spread(values, '.2f')} ms off the server's own {spread(true_ms[name], '.2f')} ms"
            for name, values in errors_ms.items()
            if values
        ),
    )
