"""Each fault's verdict on each workload, and how far the fault was shown to have happened."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from tailfault import wording
from tailfault.analysis.model.summary import Analysis, Attribution, EndpointEffect, Summary
from tailfault.reports.allowance import UNLIMITED, Allowance
from tailfault.reports.cells import censored_under
from tailfault.reports.document import Bullets, Cell, Paragraph, Section, Styled, Table, TwoLines, bold, dim
from tailfault.store.model import FaultInfo
from tailfault.wording import label, typical

TITLE = "Faults, worst first"
_TITLES = (
    *("Fault", "Workload", "Verdict", "Endpoint"),
    *("Control", "Under fault", "Effect", "95% interval", "Failed"),
)
_NARROW_TITLES = (
    *("Fault\n workload", "Verdict\n endpoint"),
    *("Under fault\nvs control", "Effect\n95% interval", "Failed\n"),
)
EFFECT_EXPLAINED = (
    f"An effect is measured {wording.BY_BLOCK}, so it can differ from the ratio of the two times beside it."
)
_TYPICAL_EXPLAINED = (
    '"Typical" is the median over windows; "worst" stands in where a window holds too few for the percentile.'
)


@dataclass(frozen=True)
class EffectRow:
    endpoint: str
    control: str
    faulted: str
    effect: str
    interval: str


@dataclass(frozen=True)
class FaultRow:
    result: Attribution
    verdict: str
    figures: EffectRow
    failed: str
    control_failed: str
    endpoints: tuple[EffectRow, ...]

    @property
    def workload(self) -> str:
        return self.result.workload + (f" ({wording.CLOSED_LOOP})" if self.result.closed_loop else "")

    @property
    def in_brief(self) -> str:
        row, figures = self.result, self.figures
        moved = f"{figures.control} to {figures.faulted}"
        if row.control_ms and row.fault_ms:
            moved = wording.from_to(row.control_ms, row.fault_ms, row.effect)
        return f"{self.workload}: {figures.endpoint} from {moved}"

    @property
    def sentence(self) -> str:
        row, figures = self.result, self.figures
        interval = f" ({figures.interval})" if figures.interval else ""
        how = wording.how_measured(row.effect or 0, row.control_ms, row.fault_ms) if interval else ""
        return (
            f"{row.fault} on {self.workload}: {self.verdict}; {figures.endpoint} from "
            f"{figures.control} to {figures.faulted}, {figures.effect}{how}{interval}. {row.reason}"
        )

    @property
    def needs_its_reason(self) -> bool:
        """It is undecided, or it had failures that its verdict and its figures do not account for."""
        row = self.result
        unaccounted = row.verdict == "not_coincided" and bool(row.fault_failed_share)
        return unaccounted or row.verdict in ("invalid", "inconclusive")


@dataclass(frozen=True)
class Confirmation:
    """How far one fault was shown to have happened, over all its windows."""

    name: str
    fault: FaultInfo
    planned: int
    confirmed: int
    packets: dict[str, int]
    """By workload; empty where nothing was counted."""
    problems: dict[str, int]
    """In how many windows each arose."""


def fault_rows(summary: Summary) -> list[FaultRow]:
    """In the analysis's own ranking."""
    return [
        FaultRow(
            result=row,
            verdict=wording.words(row.verdict) + (f" to {label(row.cleared_to)}" if row.cleared_to else ""),
            figures=_effect_row(summary, row, row),
            failed=wording.percent(row.fault_failed_share),
            control_failed=wording.percent(row.control_failed_share),
            endpoints=tuple(_effect_row(summary, row, endpoint) for endpoint in row.endpoints),
        )
        for row in summary.attribution
    ]


def ranking(summary: Summary, allowance: Allowance = UNLIMITED) -> Section:
    ranked = allowance.take(TITLE, fault_rows(summary), 60, "verdicts", "attribution.csv")
    if not ranked:
        return Section(TITLE, [])
    narrow = Table(_NARROW_TITLES, list(map(_narrow_cells, ranked)), text_columns=2, verdict_column=1)
    table = Table(_TITLES, list(map(_cells, ranked)), text_columns=4, verdict_column=2, narrow=narrow)
    legend = _TYPICAL_EXPLAINED + (f" {EFFECT_EXPLAINED}" if summary.run.mode == "switchback" else "")
    return Section(TITLE, [table, Paragraph(dim(legend)), Bullets(_reasons(ranked))])


def confirmations(analysis: Analysis) -> list[Confirmation]:
    """Empty for an imported run, whose faults no agent saw."""
    run = analysis.summary.run
    if run.origin:
        return []
    by_window = {(delivery.fault, delivery.window): delivery for delivery in analysis.deliveries}
    completed = analysis.summary.ending.how == "completed"
    unreported = "no agent reported" + ("" if completed else " before the run ended")
    windows = defaultdict(list)
    for window in run.windows:
        for name in window.faults:
            windows[name].append(window.index)
    gathered = []
    for name, fault in run.faults.items():
        if fault.parts:
            continue
        planned = [by_window.get((name, index)) for index in windows[name]]
        packets: defaultdict[str, int] = defaultdict(int)
        problems: Counter[str] = Counter()
        for delivery in planned:
            if delivery is None:
                problems[unreported] += 1
                continue
            if not delivery.confirmed:
                problems[delivery.problem or "not confirmed"] += 1
            for workload, met in delivery.packets.items():
                packets[workload] += met
        confirmed = len(planned) - problems.total()
        gathered.append(Confirmation(name, fault, len(planned), confirmed, dict(packets), dict(problems)))
    return gathered


def _cells(row: FaultRow) -> list[Cell]:
    verdict = Styled(row.verdict, row.result.verdict)
    return [bold(row.result.fault), row.workload, verdict, *astuple(row.figures), row.failed]


def _narrow_cells(row: FaultRow) -> list[Cell]:
    figures = row.figures
    return [
        TwoLines(bold(row.result.fault), f" {row.workload}"),
        TwoLines(Styled(row.verdict, row.result.verdict), dim(f" {figures.endpoint}")),
        TwoLines(figures.faulted, dim(f"vs {figures.control}")),
        TwoLines(figures.effect, dim(figures.interval)),
        row.failed,
    ]


def _reasons(ranked: Iterable[FaultRow]) -> list[str]:
    """Of the rows that need theirs, each said once."""
    explained = defaultdict(list)
    for row in ranked:
        if row.needs_its_reason:
            explained[row.verdict, row.result.reason].append(f"{row.result.fault} on {row.result.workload}")
    return [f"{', '.join(pairs)}: {verdict}. {why}" for (verdict, why), pairs in explained.items()]


def _effect_row(summary: Summary, row: Attribution, figures: Attribution | EndpointEffect) -> EffectRow:
    endpoint = typical(figures.endpoint, figures.percentile, figures.worst_request)
    if figures.endpoint == "failed":
        before, after = row.control_failed_share, row.fault_failed_share
        rise = wording.NO_DATA if before is None or after is None else wording.points(after - before)
        return EffectRow(endpoint, wording.percent(before), wording.percent(after), rise, "")

    def time_under(condition: str, ms: float | None) -> str:
        """Windows that were compared, yet have no time, were censored."""
        if ms is None and figures.effect is not None:
            return censored_under(summary, row.workload, condition)
        return wording.duration(ms)

    faulted = time_under(row.fault, figures.fault_ms)
    # Only a wait that ran into the timeout is known to have been that long.
    is_a_time = faulted != wording.FAILED and not (figures.lower_bound and figures.endpoint == "max_gap")
    return EffectRow(
        endpoint=endpoint,
        control=time_under(row.baseline, figures.control_ms),
        faulted=faulted,
        effect=wording.effect(figures.effect, figures.lower_bound) if is_a_time else wording.NO_DATA,
        interval=wording.interval(figures.interval) if is_a_time else "",
    )
