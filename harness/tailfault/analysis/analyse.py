"""A run in, its analysis out. The same run always gives the same answer: its own seed drives every draw."""

from collections.abc import Mapping, Sequence

from tailfault.analysis.contrast.comparisons import compare
from tailfault.analysis.contrast.pairs import weigh_pairs
from tailfault.analysis.contrast.pipelines import trace_pipelines
from tailfault.analysis.contrast.switchback import attribute_switchback
from tailfault.analysis.contrast.timeline import attribute_timeline
from tailfault.analysis.diagnosis import diagnose, slowest_requests
from tailfault.analysis.headline import headline
from tailfault.analysis.measure.conditions import History
from tailfault.analysis.measure.curves import series_of, tail_of
from tailfault.analysis.measure.efficiency import efficiency
from tailfault.analysis.measure.own_lag import SEND_LAG, LagSamples, lag_samples
from tailfault.analysis.measure.stability import judge_stability
from tailfault.analysis.measure.subject import Subject
from tailfault.analysis.measure.telemetry import scrape_gaps, telemetry_lines
from tailfault.analysis.measure.totals import measure_workload
from tailfault.analysis.measure.window_medians import variant_medians
from tailfault.analysis.model.measurements import Verdict
from tailfault.analysis.model.summary import Analysis, Attribution, SloResult, Summary
from tailfault.analysis.replay import judge_replay, overlays
from tailfault.analysis.slos import judge_slos
from tailfault.analysis.validity import cautions, flaws, unjudged
from tailfault.store.run import Run

_RANKING = ("blamed", "coincided", "inconclusive", "invalid", "not_coincided", "cleared")


def analyse(run: Run) -> Analysis:
    history = History.of(run)
    processes = lag_samples(run)
    subjects = [Subject.of(run, name, history, list(processes.values())) for name in run.manifest.workloads]
    signals = [(subject, signal) for subject in subjects for signal in subject.ledger.timed]
    summary = _summarise(run, history, subjects, _worst_lags(processes, subjects))
    laid = overlays(run.recordings, subjects, history)
    return Analysis(
        summary=summary.model_copy(update={"replay": judge_replay(laid, history)}),
        deliveries=run.deliveries,
        series=tuple(series_of(subject.name, signal, history) for subject, signal in signals),
        tails=tuple(
            tail_of(subject.name, signal, condition, signal.charges.of(condition))
            for subject, signal in signals
            for condition in history.conditions
        ),
        telemetry=tuple(telemetry_lines(run, history)),
        replay_series=laid[0].series(history) if laid else (),
        replay_tails=laid[0].tails() if laid else (),
    )


def _summarise(
    run: Run, history: History, subjects: Sequence[Subject], own_lag_ms: dict[str, float]
) -> Summary:
    workloads = {subject.name: measure_workload(subject, history) for subject in subjects}
    slos = [result for subject in subjects for result in judge_slos(subject, history)]
    rows, carry_over = _attribute(subjects, slos, history)
    rows.sort(key=_place)
    comparisons = compare(run, subjects, rows, slos, history)
    found = [*flaws(subjects, rows, slos, history, run.ending), *unjudged(comparisons, subjects, history)]
    died = any(subject.stoppage and subject.stoppage.for_good for subject in subjects)
    worse = run.manifest.fail_if_worse and any(row.build and row.verdict == "worse" for row in comparisons)
    return Summary(
        verdict="fail" if died or worse else _verdict(slos, valid=not found),
        valid=not found,
        headline=headline(found, slos, rows, history, comparisons),
        warnings=(
            *found,
            *carry_over,
            *cautions(subjects, rows, slos, own_lag_ms, history, run.ending),
            *scrape_gaps(run),
            *run.ending.notes,
        ),
        workloads=workloads,
        attribution=tuple(rows),
        slos=tuple(slos),
        own_lag_ms=own_lag_ms,
        ending=run.ending,
        run=run.manifest,
        pipelines=tuple(trace_pipelines(subjects, rows, history)),
        diagnoses=tuple(diagnose(run, subjects, rows, history)),
        slowest=tuple(slowest_requests(subjects, history)),
        efficiency=tuple(efficiency(run, subjects, history)),
        window_medians=tuple(variant_medians(subjects, history)),
        pairs=tuple(weigh_pairs(subjects, rows, history)),
        comparisons=tuple(comparisons),
        stability=tuple(judge_stability(subject, history) for subject in subjects),
    )


def _attribute(
    subjects: Sequence[Subject], slos: Sequence[SloResult], history: History
) -> tuple[list[Attribution], list[str]]:
    if history.manifest.mode == "switchback":
        return attribute_switchback(subjects, slos, history)
    return attribute_timeline(subjects, history), []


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


def _worst_lags(processes: Mapping[str, LagSamples], subjects: Sequence[Subject]) -> dict[str, float]:
    worst = {source: float(process.ms.max()) for source, process in sorted(processes.items())}
    send_lags = [ms for subject in subjects if (ms := subject.sending.lag.max_ms) is not None]
    return worst | {SEND_LAG: max(send_lags)} if send_lags else worst
