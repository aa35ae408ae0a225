"""What a search concludes: budget.json. Levels are in the setting's unit, and no data is null."""

from typing import Literal

from tailfault.analysis.result import Result
from tailfault.store.model import Objective

Outcome = Literal["bracketed", "holds_throughout", "breaks_throughout", "fails_unaided", "untouched", "short"]
Ruling = Literal["holds", "breaks", "undecided"]
How = Literal["settled", "out_of_time", "aborted", "interrupted", "broken"]


class Setting(Result):
    name: str
    unit: Literal["s", "share", "bit/s", "x"]
    noun: str
    """What follows a level in a sentence, such as "of added RTT"."""
    applied: str
    """How a level is applied, as a sentence."""
    mildest: float
    harshest: float


class Point(Result):
    """One limit at one level, pooled over rounds. Figures are milliseconds, or a share."""

    level: float | None
    """None is no fault."""
    ruling: Ruling
    confirmed: bool
    value: float | None
    censored: bool
    interval: tuple[float | None, float | None]
    """95%. An end is null where the sample sets no bound, or where it falls among failures."""
    samples: int
    over: int
    windows: int
    void: dict[str, int]
    """How many more windows did not count, by reason."""


class Curve(Result):
    objective: Objective
    points: tuple[Point, ...]


class Edges(Result):
    outcome: Outcome
    holds_at: float | None
    breaks_at: float | None
    """Each was seen in at least two rounds."""
    width: float | None
    broken: tuple[str, ...]
    """The limits that break there."""
    sentence: str


class Candidate(Result):
    level: float
    distance_km: float | None
    workloads: dict[str, Ruling]
    sentence: str


class Round(Result):
    folder: str
    levels: tuple[float, ...]
    seconds: float


class Budget(Result):
    format: int = 1
    version: str
    name: str
    seed: int
    setting: Setting
    precision: float
    verdict: Literal["pass", "fail", "inconclusive"]
    ending: How
    reason: str | None
    seconds: float
    overall: Edges
    workloads: dict[str, Edges]
    candidate: Candidate | None
    notes: tuple[str, ...]
    curves: tuple[Curve, ...]
    rounds: tuple[Round, ...]
