"""What a command or a step costs: wall time, CPU time and peak memory. Each runs in a process of its own."""

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple, TypeVar

Answer = TypeVar("Answer")

_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_bytes: int

    def __str__(self) -> str:
        return f"{self.wall_s:.1f} s wall, {self.cpu_s:.1f} s CPU, {self.peak_bytes / 1e6:,.0f} MB peak RSS"


def time_tailfault(*arguments: str | Path, stdout: IO[str] | int = subprocess.DEVNULL) -> Cost:
    """A child's peak RSS starts from its parent's, so make large inputs `apart`."""
    command = [str(Path(sys.executable).with_name("tailfault")), *map(str, arguments)]
    began_s = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=stdout).pid, 0)
    wall_s = time.perf_counter() - began_s
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _RSS_UNIT_BYTES)


def time_step(step: Callable[..., Answer], *arguments: object) -> tuple[Answer, Cost]:
    """Its times leave out the imports, and its memory takes them in."""
    return apart(_timed, step, *arguments)


def apart(step: Callable[..., Answer], *arguments: object) -> Answer:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(step, *arguments).result()


def _timed(step: Callable[..., Answer], *arguments: object) -> tuple[Answer, Cost]:
    began_s, began_cpu_s = time.perf_counter(), time.process_time()
    answer = step(*arguments)
    wall_s, cpu_s = time.perf_counter() - began_s, time.process_time() - began_cpu_s
    return answer, Cost(wall_s, cpu_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT_BYTES)
