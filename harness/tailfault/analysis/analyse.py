"""A run in, its analysis out. The same run always gives the same answer: its own seed drives every draw."""

from collections.abc import Mapping, Sequence

from tailfault.analysis.contrast.comparisons import compare
from tailfault.analysis.contrast.pairs import weigh_pairs
from tailfault.analysis.contrast.pipelines import trace_pipelines
from tailfault.analysis.contrast.switchback import attribute_switchback
from tailfault.analysis.diagnosis.diagnose import diagnose
from tailfault.analysis.diagnosis.slowest import slowest_requests
from tailfault.analysis.headline import headline
from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.curves import series_of, tail_of
from tailfault.analysis.measure.efficiency import efficiency
from tailfault.analysis.measure.own_lag import SEND_LAG, LagSamples, lag_samples
from tailfault.analysis.measure.stability import judge_stability
from tailfault.analysis.measure.telemetry import scrape_gaps, telemetry_lines
from tailfault.analysis.measure.totals import measure_workload, variant_medians
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.measurements import Verdict
from tailfault.analysis.model.summary import Analysis, Attribution, SloResult, Summary
from tailfault.analysis.replay import judge_replay, overlays
from tailfault.analysis.verdicts.slos import judge_slos
from tailfault.analysis.verdicts.timelines import attribute_timeline
from tailfault.analysis.verdicts.validity import Flaw, cautions, flaws, unjudged
from tailfault.store.run import Run

_RANKING = ("blamed", "coincided", "inconclusive", "invalid", "not_coincided", "cleared")


def analyse(run: Run) -> Analysis:
    schedule = PlayedSchedule.of(run)
    processes = lag_samples(run)
    workloads = [
        MeasuredWorkload.of(run, name, schedule, list(processes.values())) for name in run.manifest.workloads
    ]
    signals = [(workload, signal) for workload in workloads for signal in workload.ledger.timed]
    summary = _summarise(run, schedule, workloads, _worst_lags(processes, workloads))
    laid = overlays(run.recordings, workloads, schedule)
    return Analysis(
        summary=summary.model_copy(update={"replay": judge_replay(laid, schedule)}),
        deliveries=run.deliveries,
        series=tuple(series_of(workload.name, signal, schedule) for workload, signal in signals),
        tails=tuple(
            tail_of(workload.name, signal, condition, signal.charges.of(condition))
            for workload, signal in signals
            for condition in schedule.conditions
        ),
        telemetry=tuple(telemetry_lines(run, schedule)),
        replay_series=laid[0].series(schedule) if laid else (),
        replay_tails=laid[0].tails() if laid else (),
    )


def _summarise(
    run: Run, schedule: PlayedSchedule, workloads: Sequence[MeasuredWorkload], own_lag_ms: dict[str, float]
) -> Summary:
    results = {workload.name: measure_workload(workload, schedule) for workload in workloads}
    slos = [result for workload in workloads for result in judge_slos(workload, schedule)]
    rows, carry_over = _attribute(workloads, slos, schedule)
    rows.sort(key=_place)
    comparisons = compare(run, workloads, rows, slos, schedule)
    found = list(flaws(workloads, rows, slos, schedule, run.ending))
    found += map(Flaw, unjudged(comparisons, workloads, schedule))
    died = any(workload.stoppage and workload.stoppage.for_good for workload in workloads)
    worse = run.manifest.fail_if_worse and any(row.build and row.verdict == "worse" for row in comparisons)
    return Summary(
        verdict="fail" if died or worse else _verdict(slos, valid=not found),
        valid=not found,
        headline=headline(found, slos, rows, schedule, comparisons),
        warnings=(
            *(flaw.sentence for flaw in found),
            *carry_over,
            *cautions(workloads, rows, slos, own_lag_ms, schedule, run.ending),
            *scrape_gaps(run),
            *run.ending.notes,
        ),
        workloads=results,
        attribution=tuple(rows),
        slos=tuple(slos),
        own_lag_ms=own_lag_ms,
        ending=run.ending,
        run=run.manifest,
        pipelines=tuple(trace_pipelines(workloads, rows, schedule)),
        diagnoses=tuple(diagnose(run, workloads, rows, schedule)),
        slowest=tuple(slowest_requests(workloads, schedule)),
        efficiency=tuple(efficiency(run, workloads, schedule)),
        window_medians=tuple(variant_medians(workloads, schedule)),
        pairs=tuple(weigh_pairs(workloads, rows, schedule)),
        comparisons=tuple(comparisons),
        stability=tuple(judge_stability(workload, schedule) for workload in workloads),
    )


def _attribute(
    workloads: Sequence[MeasuredWorkload], slos: Sequence[SloResult], schedule: PlayedSchedule
) -> tuple[list[Attribution], list[str]]:
    if schedule.manifest.mode == "switchback":
        return attribute_switchback(workloads, slos, schedule)
    return attribute_timeline(workloads, schedule), []


def _place(row: Attribution) -> tuple[int, float, float, float]:
    """A tail that ends in failures is worse than any that is only slow, whatever its floor reads."""
    failed_share = row.fault_failed_share or 0
    ends_in_failures = row.lower_bound or (
        row.endpoint == "failed" and any(e.lower_bound for e in row.endpoints)
    )
    return _RANKING.index(row.verdict), -failed_share * ends_in_failures, -(row.effect or 0), -failed_share


def _verdict(slos: Sequence[SloResult], valid: bool) -> Verdict:
    verdicts = {slo.verdict for slo in slos}
    if "fail" in verdicts:
        return "fail"
    return "pass" if valid and "inconclusive" not in verdicts else "inconclusive"


def _worst_lags(
    processes: Mapping[str, LagSamples], workloads: Sequence[MeasuredWorkload]
) -> dict[str, float]:
    worst = {source: float(process.ms.max()) for source, process in sorted(processes.items())}
    send_lags = [ms for workload in workloads if (ms := workload.sending.lag.max_ms) is not None]
    return worst | {SEND_LAG: max(send_lags)} if send_lags else worst
