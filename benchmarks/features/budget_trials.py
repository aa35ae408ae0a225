"""The budget search against made-up services whose cliff is known, with seeded noise and no network."""

import itertools
import json
import math
from collections.abc import Callable
from pathlib import Path
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.stats.power import CONTROLS
from tailfault.features.search.budget.ladder import Ladder, bracket, deciding_rungs, next_rungs
from tailfault.features.search.budget.question import Options, ask
from tailfault.features.search.budget.results import Budget
from tailfault.features.search.budget.rule import Turn, needs_more
from tailfault.features.search.levels import LEAST_WINDOWS, LevelFinding, WindowTally, judge, samples_to_hold
from tailfault.features.search.tallies import count_round, workloads_of
from tailfault.scenario.loading import load_scenario
from tests.analysis.batching import SATURATED_RPS, batching
from tests.analysis.simulate import Stream, Unary, slo
from tests.features.search.budget.simulated import searched, served

ALLOWED = 0.01
WINDOWS = 144
"""What a search may play, controls included. To start a round costs as much as `OVERHEAD` of them."""
OVERHEAD = 3
MOST_LEVELS = 6
REQUESTS = 120
TO_HOLD = math.ceil(1.2 * samples_to_hold(ALLOWED) / REQUESTS)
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
    windows: int


def true_cliff(service: Service) -> float:
    """Where the share of all windows together reaches 1%, as a multiple of the noiseless cliff."""
    strays = [math.exp(service.drift * NormalDist().inv_cdf((part + 0.5) / 200)) for part in range(200)]
    low, high = 0.1, 2.0
    for _ in range(20):
        middle = (low + high) / 2
        share = sum(service.share_over(middle * stray) for stray in strays) / len(strays)
        low, high = (middle, high) if share + service.bad_windows / 3 < ALLOWED else (low, middle)
    return low


def trials(service: Service, count: int, windows: int = WINDOWS) -> list[Trial]:
    truth = true_cliff(service)
    return [_trial(service, truth, np.random.default_rng(seed), windows) for seed in range(count)]


def _trial(service: Service, truth: float, random: np.random.Generator, windows: int) -> Trial:
    cliff, left = random.uniform(10, 60), windows
    tallies: dict[int, list[WindowTally]] = {}
    findings: dict[int, LevelFinding] = {}

    def played(number: int, rung: int) -> WindowTally:
        share = service.share_over(LADDER.levels[rung] / cliff * random.lognormal(0, service.drift))
        share += (1 - share) / 3 * (random.random() < service.bad_windows)
        return WindowTally(number, REQUESTS, random.binomial(REQUESTS, share))

    for number in itertools.count():
        closing = left < 2 * LEAST_WINDOWS * (CONTROLS + MOST_LEVELS)
        rungs = block = next_rungs(LADDER, [findings], closing=closing)[:MOST_LEVELS]
        if not rungs or left < OVERHEAD + 2 * (CONTROLS + len(rungs)):
            break
        left -= OVERHEAD
        awaited, counted = {rung for rung in rungs if rung in tallies}, dict.fromkeys(rungs, 0)
        while block and left >= CONTROLS + len(block):
            left -= CONTROLS + len(block)
            # The next block is chosen while this one plays.
            following = rungs
            if any(counted.values()):
                following = [
                    rung
                    for rung in sorted(deciding_rungs(LADDER, findings, awaited) & set(rungs))
                    if needs_more(
                        findings[rung], Turn(counted[rung], rung in block), TO_HOLD, rung in awaited
                    )
                ]
            for rung in block:
                tallies.setdefault(rung, []).append(played(number, rung))
                findings[rung] = judge(tallies[rung], ALLOWED)
                counted[rung] += 1
            block = following
    holds, breaks = bracket(findings)
    low = 0.0 if holds is None else LADDER.levels[holds]
    high = math.inf if breaks is None else LADDER.levels[breaks]
    return Trial(low <= cliff * truth <= high, high / low - 1 if low else math.inf, windows - left)


def wrongly_decided(levels: int, windows: int = 40) -> dict[str, float]:
    """Of levels that are exactly at their allowance and read after every window, those that ever get each."""
    seen = {"holds": 0, "breaks": 0}
    for seed in range(levels):
        overs = np.random.default_rng(seed).binomial(REQUESTS, ALLOWED, windows).tolist()
        tallies = [WindowTally(0, REQUESTS, over) for over in overs]
        for standing in {judge(tallies[:count], ALLOWED).standing for count in range(1, windows + 1)} & set(
            seen
        ):
            seen[standing] += 1
    return {standing: count / levels for standing, count in seen.items()}


def _chat(rate: float) -> Stream:
    return Stream(rate=rate, service_ms=30, path_ms=120, length_s=3, longest_s=15, gap_ms=50, timeout_s=60)


TRAFFIC = {
    "HTTP at 100/s, p99 within 41 ms": (Unary(rate=100, service_ms=0.5, path_ms=1), "latency", 99, 41),
    "Chat at 6/s, p95 TTFT within 500 ms": (_chat(6), "ttft", 95, 500),
    "Chat at 4/s, p95 TTFT within 1 s": (_chat(4), "ttft", 95, 1000),
}


def delay_searches(traffic: str, count: int, time: str, folder: Path) -> tuple[float, list[Budget]]:
    """The true cliff in seconds, and whole searches for it. A wait in one queue is exponential."""
    service, metric, percentile, limit_ms = TRAFFIC[traffic]
    tail_s = -math.log(1 - percentile / 100) / (1000 / service.service_ms - service.rate)
    streams = isinstance(service, Stream)
    workload = {
        "kind": "llm" if streams else "http",
        "rate": f"{service.rate}/s",
        "timeout": f"{service.timeout_s}s",
    }
    limits = {metric: {f"p{percentile}": f"{limit_ms}ms"}} | ({"tpot": {"p95": "80ms"}} if streams else {})
    scenario = {"workloads": {"w": workload}, "load": "1x", "slos": [{"workload": "w", **limits}]}
    (folder / "scenario.yaml").write_text(json.dumps(scenario))
    question, serve = (
        ask(load_scenario(folder / "scenario.yaml"), Options(time=time)),
        served(lambda _: service),
    )
    found = [searched(question, folder, serve, 100 * seed, lambda _: None) for seed in range(count)]
    return (limit_ms - service.path_ms) / 1000 - tail_s, found


def growing_share(of_saturation: float, rounds: int, longer: int = 1) -> float:
    """How many rounds of 81 s, or so many times that, are taken to be growing on a batching server."""

    def grows(seed: int) -> bool:
        run = batching(of_saturation * SATURATED_RPS, 27 * longer, 81 * longer, seed)
        schedule, objectives = PlayedSchedule.of(run), [slo("chat", "tpot", 99.0, 1000)]
        return next(count_round(1, schedule, workloads_of(run, schedule), objectives)).tally.growing

    return sum(map(grows, range(rounds))) / rounds
