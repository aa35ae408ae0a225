"""The most memory that our processes take: with many streams open, and over a longer run."""

import contextlib
import re
import time
from pathlib import Path

import psutil

from benchmarks.bench import tools
from benchmarks.bench.rows import Row
from benchmarks.bench.server import Timing, serving
from benchmarks.bench.steady import failures_in, records_of

_WORKER = "tailfault.loadgen.locust.worker"
_OPEN_STREAMS = 10_000
_FLAT = 0.10


def measure(quick: bool) -> list[Row]:
    return [_open_streams(), _longer_run(4 if quick else 20)]


def _open_streams() -> Row:
    slow = Timing(gap_s=1.0, tokens=12)
    with serving(slow) as server, tools.tailfault({"chat": tools.chat(server, 1000)}, 14) as run:
        peaks_mb: dict[str, float] = {}
        most_open = 0
        while run.process.poll() is None:
            _note_peaks(run, peaks_mb)
            most_open = max(most_open, server.counts().open_streams)
            time.sleep(0.5)
        failed = failures_in(records_of(run))
    return Row(
        f"{_OPEN_STREAMS:,} open streams in one worker",
        f"{peaks_mb[_WORKER]:.0f} MB",
        "400 MB",
        peaks_mb[_WORKER] < 400 and not failed and most_open >= _OPEN_STREAMS,
        (f"the server had {most_open:,} open at once; {failed} failed or were not sent",),
    )


def _longer_run(seconds: int) -> Row:
    short, long = _peaks_in_the_lab(seconds), _peaks_in_the_lab(10 * seconds)
    growth = {name: long[name] / short[name] - 1 for name in sorted(short)}
    judged = [each for name, each in growth.items() if name.startswith((_WORKER, "tailfault.agent"))]
    return Row(
        "memory over a run ten times longer",
        f"{max(judged):+.1%} at most",
        f"flat (within {_FLAT:.0%})",
        max(judged) <= _FLAT,
        tuple(f"{name}: {short[name]:.1f} MB in {seconds} s, then {long[name]:.1f} MB" for name in growth),
    )


def _peaks_in_the_lab(seconds: int) -> dict[str, float]:
    """The delay comes on every other second, so the longer run has ten times the edges too."""
    workloads = {
        "small": {"kind": "http", "rate": "1000/s"},
        "chat": {"kind": "llm", "rate": "10/s", "max_tokens": 32},
    }
    timeline = [{"fault": "slow", "at": f"{at}s", "for": "1s"} for at in range(1, seconds, 2)]
    lab = {
        "lab": "two-site",
        "faults": {"slow": {"kind": "delay", "link": "wan", "delay": "10ms"}},
        "schedule": {"duration": f"{seconds}s", "timeline": timeline},
    }
    peaks_mb: dict[str, float] = {}
    with tools.tailfault(workloads, seconds, **lab) as run:
        while run.process.poll() is None:
            _note_peaks(run, peaks_mb)
            time.sleep(0.5)
        run.finish(codes=(0, 3))
    return peaks_mb


def _note_peaks(run: tools.Running, peaks_mb: dict[str, float]) -> None:
    """The kernel's high-water mark of each child, by the last of our modules that its command names."""
    with contextlib.suppress(psutil.Error, OSError):
        for child in run.processes()[1:]:
            modules = re.findall(r"\btailfault(?:\.[a-z_]+)+", " ".join(child.cmdline()))
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
            if modules and peak:
                peaks_mb[modules[-1]] = max(peaks_mb.get(modules[-1], 0), int(peak[1]) * 1024 / 1e6)
