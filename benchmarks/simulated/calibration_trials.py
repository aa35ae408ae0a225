"""One simulated run put through the product's analysis, and the shares that are counted over many."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import NamedTuple

from tailfault.analysis.analyse import Verdicts
from tailfault.analysis.model.findings import Comparison
from tailfault.analysis.model.summary import Attribution, SloResult
from tailfault.analysis.standing import so_far
from tailfault.analysis.verdicts.validity import flaws
from tests.analysis.simulate import Fault, Unary, simulate
from tests.analysis.until_decided import until_decided


class Trial(NamedTuple):
    rows: dict[str, Attribution]
    valid: bool
    carry_over: bool
    overloaded: bool
    slos: list[SloResult]
    comparisons: list[Comparison]
    seconds: float
    earlier: dict[float, dict[str, Attribution]]
    """The rows as they stood at each of the cell's `looks_s`."""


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
        return _judged(self.simulate(seed))


@dataclass(frozen=True)
class BettingCell(Cell):
    """A fixed schedule that is judged by the other test, to compare the two."""

    def simulate(self, seed: int):
        run = super().simulate(seed)
        return replace(run, manifest=run.manifest.model_copy(update={"max_duration_s": run.settled_s}))


@dataclass(frozen=True)
class UntilDecidedCell(Cell):
    runs: int = 300
    looks_s: Sequence[float] = ()

    def trial(self, seed: int) -> Trial:
        played = until_decided({"api": self.workload}, self.faults, seed=seed, noisy=True, **self.settings)
        trial = _judged(played.run)
        for at_s in self.looks_s:
            trial.earlier[at_s] = (trial if at_s >= trial.seconds else _judged(so_far(played.at(at_s)))).rows
        return trial


def _judged(run) -> Trial:
    verdicts = Verdicts.of(run)
    found = flaws(verdicts.workloads, verdicts.rows, verdicts.comparisons, [], verdicts.schedule, run.ending)
    return Trial(
        rows={row.fault: row for row in verdicts.rows},
        valid=not any(found),
        carry_over=bool(verdicts.switchback.carry_over),
        overloaded=verdicts.workloads[0].service.overloaded,
        slos=verdicts.slos,
        comparisons=verdicts.comparisons,
        seconds=run.manifest.duration_s,
        earlier={},
    )
