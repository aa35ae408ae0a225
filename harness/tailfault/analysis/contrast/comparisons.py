"""Which mitigation works, and which build is the faster: two-sided contrasts, corrected as one family."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailfault.analysis.contrast.blocks import WindowScores, gather
from tailfault.analysis.contrast.carry_over import find_carry_over
from tailfault.analysis.contrast.comparison_verdicts import Circumstances, Direction, Ruling, least_p, rule
from tailfault.analysis.contrast.evidence import Evidence, TimeEvidence
from tailfault.analysis.contrast.obstacles import not_exercised, untested, void_blocks
from tailfault.analysis.measure.conditions import PlayedSchedule, is_clients, span_of, spans_by_side
from tailfault.analysis.measure.telemetry import Readings, readings_of
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.findings import Comparison, ComparisonSide
from tailfault.analysis.model.summary import FAILED_SHARE, Attribution, EndpointEffect, SloResult
from tailfault.analysis.stats.arrays import Span, within
from tailfault.analysis.stats.percentiles import percentile_of
from tailfault.analysis.stats.power import MATERIAL_FAILED_SHARE
from tailfault.analysis.stats.randomisation import holm
from tailfault.analysis.verdicts.slos import slo_verdicts_across
from tailfault.store.run import Run
from tailfault.wording import label

_RANKING = ("worse", "better", "inconclusive", "no_different", "invalid")

_POOLED = (99.0, 99.9)
_MEET_NO_REQUEST = ("throttle", "separate_path", "mtu_probing")
"""These kinds act on the bulk traffic or on a host's settings, so no workload's packets are counted."""


def compare(
    run: Run,
    workloads: Sequence[MeasuredWorkload],
    rows: Sequence[Attribution],
    slos: Sequence[SloResult],
    schedule: PlayedSchedule,
) -> list[Comparison]:
    """Ranked by verdict, and then by the size of the effect."""
    if not schedule.comparisons:
        return []
    gathered: list[Evidence] = []
    carry_over: dict[str, str | None] = {}
    for workload in workloads:
        scores = WindowScores.of(workload, schedule)
        stopped = workload.stoppage.sentence if workload.stoppage else None
        carry_over[workload.name] = find_carry_over(workload, scores, schedule) or stopped
        gathered += [
            gather(workload, scores, contrast, schedule, falling)
            for contrast in schedule.comparisons
            for falling in (False, True)
        ]
    directions = list(map(Direction, gathered, holm(list(map(least_p, gathered)))))
    faults = {(row.workload, row.fault): row for row in rows}
    bulk = readings_of(run, ["bulk_bytes"])
    found = []
    for worse, better in zip(directions[::2], directions[1::2], strict=True):
        name = worse.evidence.workload.name
        trial = _Trial(worse, better, faults.get((name, worse.evidence.contrast.baseline)), schedule)
        found.append(trial.result(rule(worse, better, trial.circumstances(carry_over[name])), slos, bulk))
    return sorted(found, key=_place)


def _place(row: Comparison) -> tuple[int, float, float]:
    failures = abs((row.after.failed_share or 0) - (row.before.failed_share or 0))
    ends_failures = row.bound is not None or row.endpoint == "failed"
    return _RANKING.index(row.verdict), -failures * ends_failures, -abs(row.effect or 0)


@dataclass(frozen=True)
class _Trial:
    """One comparison on one workload."""

    worse: Direction
    better: Direction
    fault: Attribution | None
    schedule: PlayedSchedule

    @property
    def evidence(self) -> Evidence:
        return self.worse.evidence

    def circumstances(self, carry_over: str | None) -> Circumstances:
        contrast, name = self.evidence.contrast, self.evidence.workload.name
        flaw = None
        if self.fault and self.fault.verdict == "invalid":
            flaw = f"{contrast.baseline} itself could not be judged. {self.fault.reason}"
        window = self.schedule.variants[contrast.condition]
        unmet = not_exercised(window.mitigation, name) if window.mitigation and self._is_unmet() else None
        return Circumstances(window.build is not None, flaw, unmet, carry_over)

    def _is_unmet(self) -> bool:
        schedule, evidence = self.schedule, self.evidence
        windows = schedule.windows_of(evidence.contrast.condition)
        if not windows:
            return False
        if is_clients(schedule.manifest, windows[0]):
            return self._extra_requests(list(map(span_of, windows))) is None
        name = windows[0].mitigation or ""
        deliveries = filter(None, (schedule.deliveries.get((window.index, name)) for window in windows))
        met = any(delivery.packets.get(evidence.workload.name) for delivery in deliveries)
        return not met and schedule.manifest.mitigations[name].kind not in _MEET_NO_REQUEST

    def _extra_requests(self, spans: Sequence[Span]) -> float | None:
        traffic = self.evidence.workload.traffic
        copies = traffic.column("extra_requests")[within(traffic.due_s, spans)]
        return None if np.isnan(copies).all() else float(np.nanmean(copies))

    def result(self, ruling: Ruling, slos: Sequence[SloResult], bulk: Sequence[Readings]) -> Comparison:
        evidence, lead = self.evidence, ruling.lead
        timed = lead if isinstance(lead, TimeEvidence) else None
        figures = timed.figures if timed else FAILED_SHARE
        window = self.schedule.variants[evidence.contrast.condition]
        before, after = self._sides(figures, slos, bulk)
        at_most, at_least = bool(timed and timed.upper_bound), figures.lower_bound
        sized = not (at_most and at_least) and not (before.censored and after.censored)
        p_values = {"worse": self.worse.p_value, "better": self.better.p_value}
        helped = ruling.verdict == "better" and window.mitigation is not None
        note = self._harmless() if window.mitigation and ruling.verdict != "invalid" else ""
        return Comparison(
            workload=evidence.workload.name,
            mitigation=window.mitigation,
            build=window.build,
            verdict=ruling.verdict,
            reason=ruling.reason + note,
            endpoint=figures.endpoint,
            percentile=figures.percentile,
            worst_request=figures.worst_request,
            before=before,
            after=after,
            effect=figures.effect if sized else None,
            interval=figures.interval if sized else None,
            bound=None if not sized else "upper" if at_most else "lower" if at_least else None,
            p_value=None if untested(evidence) else p_values.get(ruling.verdict, min(p_values.values())),
            blocks=evidence.blocks,
            void_blocks=void_blocks(evidence, lead),
            fault_verdict=self.fault.verdict if self.fault else None,
            harm_removed=self._harm_removed(timed) if helped else None,
            extra_requests=self._extra_requests(spans_by_side(evidence.confirmed)[0]),
        )

    def _sides(
        self, figures: EndpointEffect, slos: Sequence[SloResult], bulk: Sequence[Readings]
    ) -> tuple[ComparisonSide, ComparisonSide]:
        """Before and after."""
        evidence, schedule = self.evidence, self.schedule
        contrast, failures, ledger = evidence.contrast, evidence.failures, evidence.workload.ledger
        observed = ledger.wait if figures.endpoint == "failed" else ledger.observe(figures.endpoint)
        confirmed = spans_by_side(evidence.confirmed)
        # Under any other fault, a sink counts only what an earlier flood left in the queues.
        faults = schedule.variants[contrast.condition].faults
        floods = any(schedule.manifest.faults[name].kind == "bulk_flood" for name in faults)
        standing = slo_verdicts_across(contrast, evidence.workload, slos, schedule)

        def side(condition: str, ms: float | None, failed_share: float | None) -> ComparisonSide:
            is_baseline = condition == contrast.baseline
            ordered = observed.under(condition)
            return ComparisonSide(
                condition=condition,
                ms=ms,
                censored=ms is None and figures.effect is not None,
                failed_share=failed_share,
                samples=len(ordered),
                pooled={label(each): percentile_of(ordered, each) for each in _POOLED},
                slo_verdict=standing[condition],
                bulk_bytes_per_s=_throughput(bulk, confirmed[is_baseline]) if floods else None,
            )

        return (
            side(contrast.baseline, figures.control_ms, failures.control_share),
            side(contrast.condition, figures.fault_ms, failures.fault_share),
        )

    def _harmless(self) -> str:
        if self.fault is None or self.fault.verdict == "blamed":
            return ""
        did = "was cleared on" if self.fault.verdict == "cleared" else "was not shown to harm"
        return f" Note that {self.fault.fault} alone {did} {self.fault.workload}."

    def _harm_removed(self, timed: TimeEvidence | None) -> float | None:
        """Of the rise over the control. A censored time is taken as the timeout, which understates it."""
        fault, failures = self.fault, self.evidence.failures
        if fault is None or fault.verdict != "blamed":
            return None
        if timed is None:
            usual, harmed, left = fault.control_failed_share, failures.control_share, failures.fault_share
            least_harm = MATERIAL_FAILED_SHARE
        else:
            figures, least_harm = timed.figures, 1e-9
            controls_ms = {(each.endpoint, each.percentile): each.control_ms for each in fault.endpoints}
            usual = controls_ms.get((figures.endpoint, figures.percentile))
            timeout_ms = 1000 * self.evidence.workload.traffic.info.timeout_s
            harmed, left = figures.control_ms or timeout_ms, figures.fault_ms
        if usual is None or harmed is None or left is None or harmed - usual < least_harm or left >= harmed:
            return None
        return min(1.0, (harmed - left) / (harmed - usual))


def _throughput(bulk: Sequence[Readings], spans: Sequence[Span]) -> float | None:
    """The mean over the windows in which any sink reported, of all the sinks together."""
    if not bulk or not spans:
        return None
    rates = np.array([sink.rate(spans) for sink in bulk])
    reported = ~np.isnan(rates).all(axis=0)
    return float(np.nansum(rates[:, reported], axis=0).mean()) if reported.any() else None
