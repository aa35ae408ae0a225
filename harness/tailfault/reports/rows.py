"""The summary's verdicts as rows of finished words, which every kind of report lays out in its own way."""

from dataclasses import dataclass

from tailfault.analysis.results import Attribution, EndpointEffect, Measures, SloResult, Summary
from tailfault.records import CONTROL
from tailfault.reports import wording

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
    def undecided(self) -> bool:
        return self.result.verdict in ("invalid", "inconclusive")


@dataclass(frozen=True)
class SloRow:
    result: SloResult
    measured: str
    limit: str
    value: str


def fault_rows(summary: Summary) -> list[FaultRow]:
    """In the analysis's own ranking."""
    return [
        FaultRow(
            result=row,
            verdict=wording.words(row.verdict),
            figures=_effect_row(summary, row, row),
            failed=wording.share(row.fault_failed_share, 2),
            control_failed=wording.share(row.control_failed_share, 2),
            endpoints=tuple(_effect_row(summary, row, endpoint) for endpoint in row.endpoints),
        )
        for row in summary.attribution
    ]


def slo_rows(summary: Summary) -> list[SloRow]:
    """Failures first."""
    return [
        SloRow(slo, wording.measured(slo.objective), wording.limit(slo.objective), _judged(summary, slo))
        for slo in sorted(summary.slos, key=lambda slo: _SLO_ORDER.index(slo.verdict))
    ]


def percentile_cell(measures: Measures, metric: str, name: str) -> str:
    distribution = measures.metrics.get(metric)
    if distribution is None or name not in distribution.percentiles:
        return wording.NO_DATA
    return wording.percentile(distribution.percentiles[name], distribution.count, measures.outcomes)


def simulation_notice(summary: Summary) -> str | None:
    simulated = [name for name, workload in summary.run.workloads.items() if workload.simulated]
    if not simulated:
        return None
    return (
        f"The server behind {', '.join(simulated)} was simulated: no model ran, and its speed is a setting."
    )


def _effect_row(summary: Summary, row: Attribution, figures: Attribution | EndpointEffect) -> EffectRow:
    endpoint = wording.metric(figures.endpoint)
    if figures.endpoint == "failed":
        before, after = row.control_failed_share, row.fault_failed_share
        rise = wording.NO_DATA if before is None or after is None else _points(after - before)
        return EffectRow(endpoint, wording.share(before), wording.share(after), rise, "")
    if figures.percentile is not None:
        endpoint += " worst" if row.worst_request else f" p{figures.percentile:g}"
    return EffectRow(
        endpoint=endpoint,
        control=_window_figure(summary, row.workload, CONTROL, figures.control_ms, row.control_failed_share),
        faulted=_window_figure(summary, row.workload, row.fault, figures.fault_ms, row.fault_failed_share),
        effect=wording.effect(figures.effect, figures.lower_bound),
        interval=wording.interval(figures.interval),
    )


def _points(rise: float) -> str:
    return f"{'+' if rise > 0 else ''}{wording.number(rise * 100, 2)} points"


def _window_figure(
    summary: Summary, workload: str, condition: str, ms: float | None, failed: float | None
) -> str:
    return _censored(summary, workload, condition) if ms is None and failed else wording.duration(ms)


def _judged(summary: Summary, slo: SloResult) -> str:
    if slo.censored:
        return _censored(summary, slo.objective.workload, slo.condition)
    if slo.value is None:
        return wording.TOO_FEW if slo.samples else wording.NO_DATA
    return wording.judged(slo.value, slo.objective)


def _censored(summary: Summary, workload: str, condition: str) -> str:
    whole = summary.workloads[workload]
    return wording.censored(whole.conditions.get(condition, whole).outcomes)
