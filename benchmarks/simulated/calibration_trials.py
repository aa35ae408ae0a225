"""One simulated run put through the product's analysis, and the shares that are counted over many."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import NamedTuple

from tailfault.analysis.contrast.switchback import Switchback
from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.own_lag import lag_samples
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.summary import Attribution, SloResult
from tailfault.analysis.verdicts.rows import fault_rows
from tailfault.analysis.verdicts.slos import judge_slos
from tailfault.analysis.verdicts.validity import flaws
from tests.analysis.simulate import Fault, Unary, simulate


class Trial(NamedTuple):
    rows: dict[str, Attribution]
    valid: bool
    carry_over: bool
    overloaded: bool
    slos: list[SloResult]


class Share(NamedTuple):
    hits: float
    among: int

    @property
    def value(self) -> float:
        return self.hits / self.among

    @property
    def wilson(self) -> tuple[float, float]:
        """The 95% score interval."""
        z, n = NormalDist().inv_cdf(0.975), self.among
        centre = self.hits + z * z / 2
        reach = z * math.sqrt(self.hits * (n - self.hits) / n + z * z / 4)
        return max(0, centre - reach) / (n + z * z), min(1, (centre + reach) / (n + z * z))


@dataclass(frozen=True)
class Figure:
    what: str
    count: Callable[[Trial], Iterable[float]]
    """A run's outcomes: one for a share of runs, several for a share of faults."""
    at_most: float | None = None
    at_least: float | None = None

    def over(self, trials: Sequence[Trial]) -> Share:
        outcomes = [outcome for trial in trials for outcome in self.count(trial)]
        return Share(sum(outcomes), len(outcomes))

    def met_by(self, share: Share) -> bool:
        return (self.at_least or 0) <= share.value <= (1 if self.at_most is None else self.at_most)


@dataclass(frozen=True)
class Cell:
    """One kind of run, and what is counted in it."""

    name: str
    faults: dict[str, Fault]
    figures: Sequence[Figure]
    workload: Unary = field(default_factory=Unary)
    settings: dict = field(default_factory=dict)
    runs: int = 200

    def simulate(self, seed: int):
        return simulate({"api": self.workload}, self.faults, seed=seed, noisy=True, **self.settings)

    def trial(self, seed: int) -> Trial:
        """The steps of `analyse` that reach a verdict. Its curves and tables would double the time."""
        run = self.simulate(seed)
        schedule = PlayedSchedule.of(run)
        workloads = [MeasuredWorkload.of(run, "api", schedule, list(lag_samples(run).values()))]
        slos = judge_slos(workloads[0], schedule)
        switchback = Switchback.of(workloads, schedule)
        rows = fault_rows(workloads, switchback, slos, schedule)
        return Trial(
            rows={row.fault: row for row in rows},
            valid=not any(flaws(workloads, rows, [], [], schedule, run.ending)),
            carry_over=bool(switchback.carry_over),
            overloaded=workloads[0].service.overloaded,
            slos=slos,
        )
