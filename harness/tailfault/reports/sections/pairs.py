"""Two faults alone and together: whether they do more or less than the sum of their parts."""

from dataclasses import dataclass

from tailfault import wording
from tailfault.analysis.model.findings import PairEffect
from tailfault.analysis.model.summary import Summary
from tailfault.reports.allowance import UNLIMITED, Allowance, bullet_section
from tailfault.reports.document import (
    Section,
)

TITLE = "Faults together"


@dataclass(frozen=True)
class PairRow:
    result: PairEffect
    subject: str
    endpoint: str
    times: tuple[tuple[str, str], ...]
    """With no fault, with each alone, and with both, each after its name."""
    interaction: str
    shares: str

    @property
    def in_brief(self) -> str:
        if self.result.verdict == "untested":
            return self.result.reason
        _, first, second, both = (time for _, time in self.times)
        return f"{self.endpoint} of {self.result.workload} is {both}, against {first} and {second} alone"

    @property
    def sentence(self) -> str:
        times = ", ".join(f"{name} {time}" for name, time in self.times)
        verdict = wording.words(self.result.verdict)
        return f"{self.subject}: {verdict}. {self.result.reason} ({self.endpoint}: {times})"


def pair_rows(summary: Summary) -> list[PairRow]:
    """Those that compound come first."""
    return [_pair_row(pair) for pair in sorted(summary.pairs, key=lambda pair: pair.verdict != "compound")]


def together(summary: Summary, allowance: Allowance = UNLIMITED) -> Section:
    return bullet_section(TITLE, [row.sentence for row in pair_rows(summary)], allowance)


def _pair_row(pair: PairEffect) -> PairRow:
    first, second = pair.faults
    names = ("control", f"{first} alone", f"{second} alone", "together")
    absent = wording.FAILED if pair.blocks else wording.NO_DATA
    times = (pair.control_ms, *pair.alone_ms, pair.together_ms)
    interaction = shares = ""
    if pair.interaction_ms is not None:
        interaction = wording.added(pair.interaction_ms)
    if pair.interaction_interval is not None:
        interaction += f" (95%: {' to '.join(map(wording.added, pair.interaction_interval))})"
    if pair.shares is not None:
        parts = zip(pair.faults, pair.shares, strict=True)
        shares = ", ".join(f"{fault} {wording.percent(part)}" for fault, part in parts)
    if pair.first_share_interval is not None:
        shares += f" (95%: {first} {' to '.join(wording.percent(end) for end in pair.first_share_interval)})"
    rank = "typical worst" if pair.worst_request else f"typical p{pair.percentile:g}"
    return PairRow(
        result=pair,
        subject=f"{first} with {second} on {pair.workload}",
        endpoint=f"{rank} {wording.metric(pair.endpoint)}",
        times=tuple(
            (name, absent if ms is None else wording.duration(ms))
            for name, ms in zip(names, times, strict=True)
        ),
        interaction=interaction,
        shares=shares,
    )
