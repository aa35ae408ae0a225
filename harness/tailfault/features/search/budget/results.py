"""What a search concludes: budget.json. Levels are in the setting's unit, and no data is null."""

from typing import Literal

from tailfault import units
from tailfault.analysis.model.measurements import ResultModel
from tailfault.features.search.loop import SearchEnding
from tailfault.store.model import Objective
from tailfault.wording import duration, figure, listed, percent

Outcome = Literal["bracketed", "holds_throughout", "breaks_throughout", "fails_unaided", "untouched", "short"]
Ruling = Literal["holds", "breaks", "undecided"]

FIBRE_RTT_S_PER_KM = 2 * 4.9e-6
"""Light takes 4.9 us to cross a kilometre of fibre, and a round trip crosses it twice."""


class Setting(ResultModel):
    name: str
    unit: Literal["s", "share", "bit/s", "x"]
    noun: str
    """What follows a level in a sentence, such as "of added RTT"."""
    applied: str
    """How a level is applied, as a sentence."""
    mildest: float
    harshest: float


class Point(ResultModel):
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


class Curve(ResultModel):
    objective: Objective
    points: tuple[Point, ...]


class Unconfirmed(ResultModel):
    """Where the edges seem to be, on too few requests or rounds to show it. Null if that is nothing new."""

    holds_at: float | None
    breaks_at: float | None


class Edges(ResultModel):
    outcome: Outcome
    holds_at: float | None
    breaks_at: float | None
    """Each was seen in at least two rounds."""
    width: float | None
    broken: tuple[str, ...]
    """The limits that break there."""
    unconfirmed: Unconfirmed | None = None
    """Only where the search fell short, and saw more than it showed."""
    sentence: str


class CandidateResult(ResultModel):
    level: float
    distance_km: float | None
    workloads: dict[str, Ruling]
    sentence: str


class Round(ResultModel):
    folder: str
    levels: tuple[float, ...]
    seconds: float


class Budget(ResultModel):
    format: int = 1
    version: str
    name: str
    seed: int
    setting: Setting
    precision: float
    verdict: Literal["pass", "fail", "inconclusive"]
    ending: SearchEnding
    reason: str | None
    seconds: float
    overall: Edges
    workloads: dict[str, Edges]
    candidate: CandidateResult | None
    notes: tuple[str, ...]
    curves: tuple[Curve, ...]
    rounds: tuple[Round, ...]


def amount(unit: str, level: float, digits: int = 4) -> str:
    if unit == "s":
        return duration(1000 * level, digits)
    if unit == "share":
        return percent(level, digits)
    if unit == "x":
        return f"{figure(level, digits)}x"
    written = units.BIT_RATE.format(level, digits)
    prefixed = written.lstrip("0123456789.")
    return f"{written.removesuffix(prefixed)} {prefixed}"


def level_in_words(setting: Setting, level: float) -> str:
    return f"{amount(setting.unit, level)} {setting.noun}"


def fibre(setting: Setting, level: float) -> str:
    """Empty unless the setting is a delay."""
    return f" (about {figure(_km(level), 2)} km of fibre)" if setting.name == "delay" else ""


def _km(rtt_s: float) -> float:
    return float(f"{rtt_s / FIBRE_RTT_S_PER_KM:.2g}")


def unconfirmed_in_words(setting: Setting, edges: Unconfirmed) -> str:
    sides = (("hold", edges.holds_at), ("break", edges.breaks_at))
    seen = [f"to {verb} at {amount(setting.unit, level)}" for verb, level in sides if level is not None]
    return f"Unconfirmed: it seems {listed(seen)}."


def edges_in_words(
    setting: Setting, outcome: Outcome, holds_at: float | None, breaks_at: float | None, broken: list[str]
) -> str:
    limits = listed(broken)
    breaks = "breaks" if len(broken) == 1 else "break"
    if outcome == "fails_unaided":
        return f"There is no budget: {limits} {breaks} with no fault."
    if outcome == "untouched":
        return "Nothing was shown: the fault met none of the packets."
    if holds_at is None and breaks_at is not None:
        where = level_in_words(setting, breaks_at)
        if outcome == "breaks_throughout":
            return f"At {where}, the mildest level of the range, {limits} already {breaks}."
        return f"At {where}, {limits} {breaks}; no level was shown to hold."
    if holds_at is None:
        return "No level was shown to hold or to break."
    way = "up" if setting.harshest > setting.mildest else "down"
    held = f"Holds {way} to {level_in_words(setting, holds_at)}{fibre(setting, holds_at)}"
    if breaks_at is not None:
        return f"{held}; at {amount(setting.unit, breaks_at)}, {limits} {breaks}."
    if outcome == "holds_throughout":
        return f"{held}, the end of the range."
    return f"{held}; no level was shown to break."
