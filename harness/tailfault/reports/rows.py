"""The summary's verdicts as rows of finished words, which every kind of report lays out in its own way."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pathlib import Path

from tailfault import wording
from tailfault.analysis.model.measurements import Measures
from tailfault.analysis.model.summary import Attribution, EndpointEffect, SloResult, Summary
from tailfault.reports import cells
from tailfault.store.model import Manifest
from tailfault.wording import label, typical

RANKING = "Faults, worst first"
RANKING_COLUMNS = (
    *("Fault", "Workload", "Verdict", "Endpoint"),
    *("Control", "Under fault", "Effect", "95% interval", "Failed"),
)
TYPICAL_EXPLAINED = (
    '"Typical" is the median over windows; "worst" stands in where a window holds too few for the percentile.'
)
BRIEF_PERCENTILES = ("p50", "p95", "p99", "p99.9")
LEFTOVERS = "Clean-up is incomplete"

_SLO_ORDER = ("fail", "inconclusive", "pass")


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
    def cells(self) -> list[str]:
        """Under `RANKING_COLUMNS`."""
        return [self.result.fault, self.workload, self.verdict, *astuple(self.figures), self.failed]

    @property
    def in_brief(self) -> str:
        figures = self.figures
        change = f"from {figures.control} to {figures.faulted}, {figures.effect}"
        return f"{self.workload}: {figures.endpoint} {change}"

    @property
    def needs_its_reason(self) -> bool:
        """It is undecided, or it had failures that its verdict and its figures do not account for."""
        row = self.result
        unaccounted = row.verdict == "not_coincided" and bool(row.fault_failed_share)
        return unaccounted or row.verdict in ("invalid", "inconclusive")


@dataclass(frozen=True)
class SloRow:
    result: SloResult
    measured: str
    limit: str
    value: str

    @property
    def needs_its_reason(self) -> bool:
        """Its value and its limit alone do not account for its verdict."""
        slo = self.result
        over = slo.censored or (slo.value is not None and slo.value > slo.objective.limit)
        return slo.qualified or slo.verdict != ("fail" if over else "pass")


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


def reasons(ranked: Iterable[FaultRow]) -> list[str]:
    """Of the rows that need theirs, each said once."""
    explained = defaultdict(list)
    for row in ranked:
        if row.needs_its_reason:
            explained[row.verdict, row.result.reason].append(f"{row.result.fault} on {row.result.workload}")
    return [f"{', '.join(pairs)}: {verdict}. {why}" for (verdict, why), pairs in explained.items()]


def slo_rows(summary: Summary) -> list[SloRow]:
    """Failures first."""
    return [
        SloRow(slo, cells.measured(slo.objective), cells.limit(slo.objective), _judged(summary, slo))
        for slo in sorted(summary.slos, key=lambda slo: _SLO_ORDER.index(slo.verdict))
    ]


def percentile_cell(measures: Measures, metric: str, name: str) -> str:
    distribution = measures.metrics.get(metric)
    if distribution is None or name not in distribution.percentiles:
        return wording.NO_DATA
    return cells.percentile(distribution.percentiles[name], distribution.count, measures.outcomes)


def caveats(summary: Summary) -> list[str]:
    """What belongs beside the verdict."""
    said = [] if summary.valid else ["not a valid run"]
    said += [] if summary.ending.how == "completed" else [f"run {summary.ending.how}"]
    if any(row.build and row.verdict == "worse" for row in summary.comparisons):
        fails = summary.run.fail_if_worse
        said.append("a build is worse" + ("" if fails else ", which fails a run only with fail_if_worse"))
    said += ["simulated server"] if is_simulated(summary) else []
    said += [f"{wording.CLOSED_LOOP} load"] if is_closed_loop(summary) else []
    return said + ([provenance(summary.run)] if summary.run.origin else [])


def provenance(run: Manifest) -> str:
    """Empty for a run of our own."""
    if run.origin is None:
        return ""
    return f"imported from {run.origin.tool}" + (", faults unconfirmed" if run.faults else "")


def repeat_command(run: Manifest, folder: Path) -> str:
    """Empty for an imported run that kept none."""
    if run.origin:
        return shlex.join(run.origin.command)
    return wording.command_on(folder, "run")


def is_simulated(summary: Summary) -> bool:
    return any(workload.simulated for workload in summary.run.workloads.values())


def is_closed_loop(summary: Summary) -> bool:
    return any(workload.closed_loop for workload in summary.run.workloads.values())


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


def _judged(summary: Summary, slo: SloResult) -> str:
    if slo.censored:
        return censored_under(summary, slo.objective.workload, slo.condition)
    if slo.value is None and slo.over_limit:
        return f"> {cells.limit(slo.objective)}"
    if slo.value is None:
        return wording.TOO_FEW if slo.samples else wording.NO_DATA
    return (wording.ROUGH if _is_rough(summary, slo) else "") + cells.judged(slo.value, slo.objective)


def _is_rough(summary: Summary, slo: SloResult) -> bool:
    objective = slo.objective
    measures = summary.workloads[objective.workload].conditions.get(slo.condition)
    if objective.percentile is None or measures is None or objective.metric not in measures.metrics:
        return False
    figure = measures.metrics[objective.metric].percentiles.get(label(objective.percentile))
    return figure is not None and figure.rough


def censored_under(summary: Summary, workload: str, condition: str) -> str:
    whole = summary.workloads[workload]
    return wording.censored(whole.conditions.get(condition, whole).outcomes)
