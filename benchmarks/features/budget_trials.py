"""The budget search against made-up services whose cliff is known, with seeded noise and no network."""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.features.search.budget.ladder import Ladder, bracket, next_rungs
from tailfault.features.search.levels import LEAST_WINDOWS, LevelFinding, WindowTally, judge
from tailfault.features.search.tallies import count_round, workloads_of
from tests.analysis.batching import SATURATED_RPS, batching
from tests.analysis.simulate import slo

ALLOWED = 0.01
ROUNDS = 6
MOST_LEVELS = 6
REQUESTS = 120
LADDER = Ladder.between(2.0, 160.0, precision=0.1, climb=3.0)


class Service(NamedTuple):
    share_over: Callable[[float], float]
    """The share of requests over the limit, at a level as a multiple of the cliff. It is 1% at 1."""
    drift: float = 0.0
    """How much each window's own cliff strays, as the deviation of its logarithm."""
    bad_windows: float = 0.0
    """The share of windows in which a hiccup that no process recorded makes a third of the requests late."""


def _normal_tail(spread: float) -> Callable[[float], float]:
    return lambda level: NormalDist().cdf(math.log(level) / spread + NormalDist().inv_cdf(ALLOWED))


SERVICES = {
    "sharp": Service(_normal_tail(0.01)),
    "sharp, with drift and hiccups": Service(_normal_tail(0.01), drift=0.01, bad_windows=0.01),
    "soft, with drift and hiccups": Service(_normal_tail(0.1), drift=0.04, bad_windows=0.01),
    "gradual, as with loss": Service(lambda level: min(1.0, ALLOWED * level)),
}


class Trial(NamedTuple):
    covers: bool
    """No edge is on the wrong side of the true cliff."""
    width: float
    """Infinite without both edges."""


def true_cliff(service: Service) -> float:
    """Where the share of all windows together reaches 1%, as a multiple of the noiseless cliff."""
    strays = [math.exp(service.drift * NormalDist().inv_cdf((part + 0.5) / 200)) for part in range(200)]
    low, high = 0.1, 2.0
    for _ in range(20):
        middle = (low + high) / 2
        share = sum(service.share_over(middle * stray) for stray in strays) / len(strays)
        low, high = (middle, high) if share + service.bad_windows / 3 < ALLOWED else (low, middle)
    return low


def trials(service: Service, count: int, rounds: int = ROUNDS) -> list[Trial]:
    truth = true_cliff(service)
    return [_trial(service, truth, np.random.default_rng(seed), rounds) for seed in range(count)]


def _trial(service: Service, truth: float, random: np.random.Generator, rounds: int) -> Trial:
    cliff = random.uniform(10, 60)
    tallies: dict[int, list[WindowTally]] = {}
    findings: dict[int, LevelFinding] = {}
    for number in range(rounds):
        for rung in next_rungs(LADDER, [findings], closing=number >= rounds - 2)[:MOST_LEVELS]:
            for _ in range(LEAST_WINDOWS):
                share = service.share_over(LADDER.levels[rung] / cliff * random.lognormal(0, service.drift))
                share += (1 - share) / 3 * (random.random() < service.bad_windows)
                tallies.setdefault(rung, []).append(
                    WindowTally(number, REQUESTS, random.binomial(REQUESTS, share))
                )
            findings[rung] = judge(tallies[rung], ALLOWED)
    holds, breaks = bracket(findings)
    low = 0.0 if holds is None else LADDER.levels[holds]
    high = math.inf if breaks is None else LADDER.levels[breaks]
    return Trial(low <= cliff * truth <= high, high / low - 1 if low else math.inf)


def growing_share(of_saturation: float, rounds: int, longer: int = 1) -> float:
    """How many rounds of 81 s, or so many times that, are taken to be growing on a batching server."""

    def grows(seed: int) -> bool:
        run = batching(of_saturation * SATURATED_RPS, 27 * longer, 81 * longer, seed)
        schedule, objectives = PlayedSchedule.of(run), [slo("chat", "tpot", 99.0, 1000)]
        return next(count_round(1, schedule, workloads_of(run, schedule), objectives)).tally.growing

    return sum(map(grows, range(rounds))) / rounds
