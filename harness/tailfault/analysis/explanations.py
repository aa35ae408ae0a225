"""The part of the summary that says why: where the time went, and what the evidence makes of it."""

from typing import Literal

from pydantic import Field

from tailfault.analysis.result import Result

Mechanism = Literal[
    "queueing",
    "queue_overflow",
    "retransmit_timeouts",
    "path_down",
    "black_hole",
    "longer_path",
    "pauses",
    "connections_cut",
    "server_backlog",
    "server_refused",
    "server_failed",
    "unexplained",
]


class Phases(Result):
    """The mean milliseconds of some requests in each phase. The first five add up to `total_ms`."""

    requests: int
    total_ms: float
    send_lag_ms: float
    connect_ms: float
    upload_ms: float
    wait_ms: float
    receive_ms: float
    server_ms: float | None
    """The server's own account, which overlaps the others; None where it gives none."""


class SlowestRequests(Result):
    """Where the slowest 1% of one workload spent their time under one condition, failures included."""

    workload: str
    condition: str
    slowest: Phases
    failed: int
    """How many of them failed."""
    ranked_by: Literal["latency", "longest_wait"] = "latency"
    """Streams are ranked by their longest wait for a token, the first included."""


class Clue(Result):
    """One measured quantity, without the fault and with it."""

    what: str
    where: str | None
    """The port, node or server that it was read at; None for what the requests themselves recorded."""
    unit: str
    control: float | None
    fault: float | None
    supports: Mechanism | None
    """None for one that did not move, and so rules something out, or that bears on no mechanism found."""
    moved: bool = False


class Diagnosis(Result):
    """Why a fault that was blamed, or that coincided, hurt one workload, from the evidence alone."""

    workload: str
    fault: str
    mechanism: Mechanism
    also: tuple[Mechanism, ...]
    """Others that the evidence shows, in a lesser part."""
    explanation: str
    """A few sentences, with the numbers behind them."""
    where: str | None
    clues: tuple[Clue, ...]
    remedy: str
    recovery_s: float | None
    """From the fault's end until requests were as before; None if that was not seen."""
    missed_slo: int | None
    """The requests that missed their limit under this fault; None if the workload has no limit."""
    share_of_misses: float | None
    """Of all the workload's requests that missed it."""
    added_ms: float | None = None
    """What the fault added to the waits that were examined. A failure counts for as long as it took."""
    parts_ms: dict[Mechanism, float] = Field(default_factory=dict)
    """How much of that each mechanism accounts for, the largest first. The rest is unexplained."""


class Efficiency(Result):
    """What the tokens of one condition, or of the whole run, cost."""

    condition: str | None
    mean_watts: float | None
    output_tokens: int
    good_tokens: int
    """Of requests that were within all their limits."""
    joules_per_token: float | None
    cost_per_million_good_tokens: float | None
