"""When requests are due. Pure functions of a rate and a seeded stream, never of how the server answers."""

import hashlib
import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from tailfault import units
from tailfault.errors import BadInput
from tailfault.settings import PositiveSeconds, Settings
from tailfault.workloads.traffic import Times

MAX_RATE = 1_000_000
MAX_REQUESTS = 10_000_000
MAX_REQUESTS_IN_ALL = 50_000_000
DEFAULT_BURSTINESS = 0.25

Arrivals = Literal["constant", "poisson", "gamma"]
_RateOrZero = Annotated[
    float,
    BeforeValidator(units.EVENT_RATE.parse),
    PlainSerializer(lambda rate: units.EVENT_RATE.format(rate), return_type=str),
]


class Ramp(Settings):
    """A rate that changes in a straight line from the start of the run, and then holds."""

    first: _RateOrZero = Field(alias="from")
    """The rate at the start of the run, warm-up included. It may be 0."""
    last: _RateOrZero = Field(alias="to")
    """The rate that the ramp reaches and then holds. It may be 0."""
    over: PositiveSeconds | None = None
    """How long the change takes. By default, the whole run."""

    @property
    def highest(self) -> float:
        return max(self.first, self.last)

    @property
    def holds(self) -> bool:
        """Whether requests go on at a steady rate once it is over."""
        return bool(self.over and self.last)

    @property
    def offered(self) -> float:
        """The rate that it holds, or else its mean."""
        return self.last if self.holds else (self.first + self.last) / 2

    def requests(self, duration_s: float) -> float:
        """How many a run of this length expects."""
        over_s = self.over or duration_s
        sloped_s = min(duration_s, over_s)
        slope = (self.last - self.first) / over_s
        return self.first * sloped_s + slope * sloped_s**2 / 2 + self.last * (duration_s - sloped_s)

    def instants(self, expected: Times, duration_s: float) -> Times:
        """When the run expects each of these numbers of requests. It bends any arrivals to the ramp."""
        over_s = self.over or duration_s
        on_slope = np.minimum(expected, (self.first + self.last) / 2 * over_s)
        rates = np.sqrt(np.maximum(self.first**2 + 2 * (self.last - self.first) / over_s * on_slope, 0))
        due_s = 2 * on_slope / np.maximum(self.first + rates, 1e-300)
        if self.last:
            due_s += (expected - on_slope) / self.last
        return np.maximum.accumulate(due_s[due_s < duration_s])

    @model_validator(mode="after")
    def _sends_something(self) -> Self:
        if not self.highest:
            raise ValueError("goes from zero to zero, so it sends nothing; raise `from` or `to`")
        return self


def random_stream(seed: int, name: str) -> np.random.Generator:
    """A workload's own stream, so that adding or reordering workloads changes no other's requests."""
    digest = hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest()
    return np.random.default_rng(int.from_bytes(digest))


def check_volume(name: str, rate: float, duration_s: float) -> None:
    if rate > MAX_RATE:
        raise BadInput(
            f"workloads.{name}: {round(rate, 0):,.15g} requests a second is over the limit of {MAX_RATE:,}; "
            "lower its rate or the load"
        )
    if rate * duration_s > MAX_REQUESTS:
        raise BadInput(
            f"workloads.{name}: {rate * duration_s:,.0f} requests in one run is over the limit of "
            f"{MAX_REQUESTS:,}; shorten the run, or lower its rate or the load"
        )


def arrive(
    arrivals: Arrivals,
    rate: float,
    duration_s: float,
    random: np.random.Generator,
    burstiness: float = DEFAULT_BURSTINESS,
) -> Times:
    if arrivals == "gamma":
        return _in_bursts(burstiness, rate * duration_s, random) / rate
    if arrivals == "poisson":
        return np.sort(random.uniform(0, duration_s, random.poisson(rate * duration_s)))
    # A random phase keeps two workloads with round rates from always colliding.
    due_s = (np.arange(math.ceil(rate * duration_s)) + random.random()) / rate
    return due_s[due_s < duration_s]


def _in_bursts(shape: float, length: float, random: np.random.Generator) -> Times:
    """Gamma gaps with a mean of 1."""
    # The run starts somewhere inside a gap, more likely a long one; else it would open with a burst.
    parts = [np.array([random.random() * random.gamma(shape + 1, 1 / shape)])]
    while (reached := parts[-1][-1]) < length:
        gaps = random.gamma(shape, 1 / shape, math.ceil(length - reached) + 100)
        parts.append(reached + np.cumsum(gaps))
    instants = np.concatenate(parts)
    return instants[instants < length]
