"""Pairs of faults, and energy and cost, as tables of finished words."""

from dataclasses import dataclass

from tailfault import wording
from tailfault.analysis.model.findings import PairEffect
from tailfault.analysis.model.summary import Summary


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
    def sentence(self) -> str:
        times = ", ".join(f"{name} {time}" for name, time in self.times)
        verdict = wording.words(self.result.verdict)
        return f"{self.subject}: {verdict}. {self.result.reason} ({self.endpoint}: {times})"


def pair_rows(summary: Summary) -> list[PairRow]:
    """Those that compound come first."""
    return [_pair_row(pair) for pair in sorted(summary.pairs, key=lambda pair: pair.verdict != "compound")]


def efficiency_table(summary: Summary) -> list[list[str]]:
    """The titles and then the rows, with no column that is empty throughout; nothing if there are no rows."""
    if not summary.efficiency:
        return []
    price = summary.run.price
    cost = "Cost per million good tokens" + (f" ({price.currency})" if price else "")
    rows = [
        [
            "whole run" if each.condition is None else wording.condition(each.condition),
            wording.count(each.output_tokens),
            wording.count(each.good_tokens),
            wording.quantity(each.mean_watts, "W"),
            wording.quantity(each.joules_per_token, "J"),
            wording.figure(each.cost_per_million_good_tokens),
        ]
        for each in summary.efficiency
    ]
    titles = ["Condition", "Output tokens", "Good tokens", "Mean power", "Energy per token", cost]
    filled = [at for at in range(len(titles)) if any(row[at] != wording.NO_DATA for row in rows)]
    return [[row[at] for at in filled] for row in (titles, *rows)]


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
