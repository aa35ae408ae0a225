"""Attribution by randomised switchback: every contrast on every workload, corrected together."""

from collections.abc import Sequence

from tailfault.analysis.contrast.blocks import WindowScores, gather
from tailfault.analysis.contrast.carry_over import find_carry_over
from tailfault.analysis.contrast.evidence import Evidence, TimeEvidence
from tailfault.analysis.contrast.obstacles import untested, void_blocks
from tailfault.analysis.contrast.verdicts import Finding, decide
from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.summary import FAILED_SHARE, Attribution, SloResult
from tailfault.analysis.stats.randomisation import holm
from tailfault.analysis.verdicts.slos import slo_verdicts_across


def attribute_switchback(
    workloads: Sequence[MeasuredWorkload], slos: Sequence[SloResult], schedule: PlayedSchedule
) -> tuple[list[Attribution], list[str]]:
    """The rows, and a warning for each workload on which a fault carries over."""
    gathered: list[Evidence] = []
    carry_over: dict[str, str | None] = {}
    for workload in workloads:
        scores = WindowScores.of(workload, schedule)
        gathered += [gather(workload, scores, contrast, schedule) for contrast in schedule.contrasts]
        carry_over[workload.name] = find_carry_over(workload, scores, schedule)
    rows = []
    for evidence, p_value in zip(gathered, holm([each.p_value for each in gathered]), strict=True):
        workload = evidence.workload
        hidden = carry_over[workload.name] or (workload.stoppage.sentence if workload.stoppage else None)
        finding = decide(evidence, p_value, hidden or _breach(evidence, slos, schedule))
        rows.append(_row(evidence, finding, None if untested(evidence) else p_value))
    return rows, list(filter(None, carry_over.values()))


def _breach(evidence: Evidence, slos: Sequence[SloResult], schedule: PlayedSchedule) -> str | None:
    """However small its effect, a fault that breaks a limit which otherwise holds is not harmless."""
    own = [slo for slo in slos if slo.objective.workload == evidence.workload.name]
    for slo in own:
        if slo.condition == evidence.contrast.condition and slo.verdict == "fail":
            usual = slo_verdicts_across(evidence.contrast, evidence.workload, [slo], schedule)
            if usual[evidence.contrast.baseline] != "fail":
                return f"An SLO failed under it: {slo.reason}"
    return None


def _row(evidence: Evidence, finding: Finding, p_value: float | None) -> Attribution:
    lead = finding.lead
    figures = lead.figures if isinstance(lead, TimeEvidence) else FAILED_SHARE
    return Attribution(
        workload=evidence.workload.name,
        fault=evidence.contrast.condition,
        baseline=evidence.contrast.baseline,
        verdict=finding.verdict,
        reason=finding.reason,
        **dict(figures),
        p_value=p_value,
        control_failed_share=evidence.failures.control_share,
        fault_failed_share=evidence.failures.fault_share,
        blocks=evidence.blocks,
        void_blocks=void_blocks(evidence, lead),
        blocks_to_settle=finding.blocks_to_settle,
        cleared_to=finding.cleared_to,
        packets=evidence.packets,
        closed_loop=evidence.workload.traffic.info.closed_loop,
        endpoints=tuple(timed.figures for timed in (*evidence.timed, *evidence.further)),
    )
