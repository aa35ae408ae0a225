"""How long a user waits: for `--help`, and for the first request of a run."""

import subprocess
import time
from statistics import median

from benchmarks.bench import tools
from benchmarks.bench.rows import Row
from benchmarks.bench.server import serving
from benchmarks.bench.steady import spread

_SET_UPS = {
    "load only": {},
    "two-site, with a fault": {
        "lab": "two-site",
        "faults": {"slow": {"kind": "delay", "link": "wan"}},
        "schedule": {"duration": "2s", "timeline": [{"fault": "slow", "at": "1s", "for": "0.5s"}]},
    },
}


def measure(quick: bool) -> list[Row]:
    tries = range(2 if quick else 5)
    helps_s = [_help_s() for _ in tries]
    firsts_s = {name: [_first_request_s(more) for _ in tries] for name, more in _SET_UPS.items()}
    slowest_s = max(map(median, firsts_s.values()))
    return [
        Row("--help", f"{spread(helps_s, '.2f')} s", "0.3 s", median(helps_s) < 0.3),
        Row(
            "run to first request",
            f"{slowest_s:.2f} s",
            "3 s",
            slowest_s < 3,
            tuple(f"{name}: {spread(values, '.2f')} s" for name, values in firsts_s.items()),
        ),
    ]


def _help_s() -> float:
    began = time.monotonic()
    subprocess.run([tools.TAILFAULT, "--help"], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def _first_request_s(more: dict[str, object]) -> float:
    """To the load's own first request. The one before it is the preflight's."""
    with serving() as server, tools.tailfault({"small": tools.small(server, 100)}, 2, **more) as run:
        run.finish(codes=(0, 3))
        return server.log().arrivals[1] - run.began
