"""When requests are due. Pure functions of a rate and a seeded stream, never of how the server answers."""

import hashlib
import math
from typing import Literal

import numpy as np

from tailfault.errors import BadInput
from tailfault.workloads.traffic import Times

MAX_RATE = 1_000_000
MAX_REQUESTS = 10_000_000

Arrivals = Literal["constant", "poisson"]


def random_stream(seed: int, name: str) -> np.random.Generator:
    """A workload's own stream, so that adding or reordering workloads changes no other's requests."""
    digest = hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest()
    return np.random.default_rng(int.from_bytes(digest))


def check_volume(name: str, rate: float, duration_s: float) -> None:
    if rate > MAX_RATE:
        raise BadInput(
            f"workloads.{name}: {rate:,.0f} requests a second is over the limit of {MAX_RATE:,}; "
            "lower its rate or the load"
        )
    if rate * duration_s > MAX_REQUESTS:
        raise BadInput(
            f"workloads.{name}: {rate * duration_s:,.0f} requests in one run is over the limit of "
            f"{MAX_REQUESTS:,}; shorten the run, or lower its rate or the load"
        )


def arrive(arrivals: Arrivals, rate: float, duration_s: float, random: np.random.Generator) -> Times:
    if arrivals == "poisson":
        return np.sort(random.uniform(0, duration_s, random.poisson(rate * duration_s)))
    # A random phase keeps two workloads with round rates from always colliding.
    due_s = (np.arange(math.ceil(rate * duration_s)) + random.random()) / rate
    return due_s[due_s < duration_s]
