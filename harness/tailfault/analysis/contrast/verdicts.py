"""From a contrast's evidence to one of four verdicts, and the sentence that gives its reason."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist

from tailfault.analysis.contrast.evidence import Evidence, FailureEvidence, Lead, TimeEvidence
from tailfault.analysis.contrast.obstacles import (
    failures_unreadable,
    hidden_by,
    mostly_sound,
    not_exercised,
    not_to_be_trusted,
    room_for_harm,
    spoilt_by_lag,
    unconfirmed,
    unreadable,
    untested,
)
from tailfault.analysis.contrast.pooled import more_misses, pooled_harm
from tailfault.analysis.model.measurements import FaultVerdict
from tailfault.analysis.stats.binomial import upper_bound
from tailfault.analysis.stats.percentiles import USUAL
from tailfault.analysis.stats.power import (
    ALPHA,
    CLEAR_BELOW,
    MATERIAL_EFFECT,
    MATERIAL_FAILED_SHARE,
    sample_floor,
)
from tailfault.wording import change, counted, label, listed, percent

_MANY_BLOCKS = 200
_OF_STREAMS = {"max_gap": "gaps", "tpot": "TPOT", "latency": "whole-answer time"}


@dataclass(frozen=True)
class Finding:
    verdict: FaultVerdict
    reason: str
    lead: Lead
    """The endpoint that tells the most."""
    blocks_to_settle: int | None = None
    cleared_to: float | None = None


def decide(evidence: Evidence, p_value: float, carry_over: str | None) -> Finding:
    """`p_value` is already corrected for all of the run's tests. `carry_over` forbids a clearance."""
    finding = _by_the_records(evidence, p_value, carry_over)
    held_back = evidence.workload.stalls.held_back.get(evidence.contrast.condition)
    if not held_back or finding.verdict == "invalid":
        return finding
    if finding.verdict == "cleared":
        return Finding("inconclusive", not_to_be_trusted(held_back), finding.lead)
    reason = f"{finding.reason} In this closed loop, {held_back}."
    if evidence.workload.stalls.wait_ms:
        reason += " A stalled window is scored by its longest wait."
    return replace(finding, reason=reason)


def _by_the_records(evidence: Evidence, p_value: float, carry_over: str | None) -> Finding:
    lead = max(evidence.timed, key=room_for_harm)
    if flaw := _flaw(evidence):
        return Finding("invalid", flaw, lead)
    if too_few := untested(evidence):
        return Finding("inconclusive", f"{too_few}.", lead, evidence.advised_blocks)
    if p_value <= ALPHA and (blame := _blame(evidence)):
        return blame
    if spoilt := spoilt_by_lag(evidence):
        return Finding("invalid", spoilt, lead)
    if doubt := _doubt(evidence):
        return doubt
    if carry_over:
        return Finding("inconclusive", f"No large effect was seen, but it is not cleared. {carry_over}", lead)
    percentile = _cleared_to(evidence)
    return Finding("cleared", _clearance(evidence, percentile), lead, cleared_to=percentile)


def _flaw(evidence: Evidence) -> str | None:
    if evidence.workload.problem:
        return evidence.workload.problem
    if problem := unconfirmed(evidence):
        return f"The fault {problem}"
    if evidence.packets == 0:
        return not_exercised(evidence.contrast.condition, evidence.workload.name)
    return None


def _blame(evidence: Evidence) -> Finding | None:
    """The endpoint that is large enough must be significant itself, not ride on another's significance."""
    failures = evidence.failures
    more_failed = failures.rise >= MATERIAL_FAILED_SHARE

    def rose(endpoints: Sequence[TimeEvidence], by: float) -> list[TimeEvidence]:
        return [
            timed
            for timed in endpoints
            if timed.p_value <= ALPHA
            and min(timed.figures.effect or 0, timed.net_effect) >= by
            and mostly_sound(evidence, timed)
        ]

    tails = rose(evidence.timed, MATERIAL_EFFECT) or rose(evidence.further, MATERIAL_EFFECT)
    if slower := tails or rose(evidence.medians, CLEAR_BELOW):
        lead = evidence.telling(slower)
        if isinstance(lead, FailureEvidence):
            return Finding("blamed", _failures(failures), lead)
        reason = f"It raised {lead.name} {lead.movement()}."
        return Finding("blamed", f"{reason} {_failures(failures)}" if more_failed else reason, lead)
    if more_failed and failures.p_value <= ALPHA and mostly_sound(evidence, failures):
        return Finding("blamed", _failures(failures), failures)
    return None


def _failures(failures: FailureEvidence) -> str:
    with_it, without = percent(failures.fault_share or 0), percent(failures.control_share or 0)
    return f"{with_it} of requests failed with it, against {without} without."


def _doubt(evidence: Evidence) -> Finding | None:
    """The first thing that stands between the fault and its clearance."""
    for timed in sorted(evidence.observed, key=room_for_harm, reverse=True):
        if doubt := _doubt_about(timed, evidence):
            return doubt
    for timed in evidence.further:
        if timed.p_value <= ALPHA and timed.net_effect >= CLEAR_BELOW:
            return _rarely(f"{timed.name} went {timed.movement()}", timed, evidence)
    if misses := more_misses(evidence):
        return _rarely(misses, evidence.timed[0], evidence)
    failures = evidence.failures
    if void := failures_unreadable(evidence):
        return Finding("inconclusive", void, failures)
    if (
        max(failures.rise, (failures.fault_share or 0) - (failures.control_share or 0))
        >= MATERIAL_FAILED_SHARE
    ):
        blocks = 2 * evidence.blocks
        reason = f"{_failures(failures)} That could be chance; try {blocks} blocks."
        return Finding("inconclusive", reason, failures, blocks)
    return None


def _doubt_about(timed: TimeEvidence, evidence: Evidence) -> Finding | None:
    figures, name = timed.figures, timed.name
    high = figures.interval[1] if figures.interval else None
    blocks = None
    if obstacle := unreadable(timed, evidence):
        reason = obstacle
    elif high is None or high >= CLEAR_BELOW:
        blocks = _blocks_to_settle(timed, evidence.blocks, evidence.tests)
        advice = f"About {blocks} blocks" if blocks <= _MANY_BLOCKS else f"Only over {_MANY_BLOCKS} blocks"
        reason = f"Neither shown nor ruled out: {name} went {timed.movement()}. {advice} would settle it."
    elif harm := pooled_harm(evidence, timed):
        return _rarely(harm, timed, evidence)
    elif obstacle := hidden_by(timed, evidence):
        reason = obstacle
    else:
        return None
    return Finding("inconclusive", reason, timed, blocks)


def _rarely(harm: str, timed: TimeEvidence, evidence: Evidence) -> Finding:
    blocks = 2 * evidence.blocks
    reason = f"Most windows are unharmed, but {harm}. It may strike rarely; try {blocks} blocks."
    return Finding("inconclusive", reason, timed, blocks)


def _blocks_to_settle(timed: TimeEvidence, blocks: int, tests: int) -> int:
    """If the effect stays as it reads, and its interval narrows with the root of the blocks."""
    low, high = timed.figures.interval or (None, None)
    if low is None or high is None or timed.figures.effect is None:
        return 2 * blocks
    effect = math.log1p(timed.figures.effect)
    half_width = (math.log1p(high) - math.log1p(low)) / 2
    narrowings = []
    if timed.figures.effect < CLEAR_BELOW:
        narrowings.append((math.log1p(high) - effect) / (math.log1p(CLEAR_BELOW) - effect))
    if timed.figures.effect >= MATERIAL_EFFECT:
        stricter = NormalDist().inv_cdf(ALPHA / tests) / NormalDist().inv_cdf(ALPHA / 2)
        narrowings.append(stricter * half_width / effect)
    return math.ceil(blocks * max(1.5, min(narrowings) ** 2))


def _cleared_to(evidence: Evidence) -> float:
    """The highest percentile that every endpoint was bounded at, and has the samples for."""

    def reach(timed: TimeEvidence) -> float:
        bounded = [timed, *(each for each in evidence.further if each.observed is timed.observed)]
        tested = max(
            each.figures.percentile or 0
            for each in bounded
            if each.blocks and room_for_harm(each) < CLEAR_BELOW
        )
        return max(
            each for each in USUAL if each == 50 or (each <= tested and timed.samples >= sample_floor(each))
        )

    return min(map(reach, evidence.observed))


def _clearance(evidence: Evidence, percentile: float) -> str:
    failures = evidence.failures
    bounds = [
        f"{change(timed.figures.interval[1])} on {timed.name}"
        for timed in evidence.timed
        if timed.figures.interval and timed.figures.interval[1] is not None
    ]
    ceiling = percent(upper_bound(failures.fault_failed, max(failures.fault_requests, 1)))
    reason = (
        f"Cleared to {label(percentile)}: its effect is at most {listed(bounds)}. "
        f"{failures.fault_failed:,} of {counted(failures.fault_requests, 'request')} failed, "
        f"which allows a true share of up to {ceiling}."
    )
    judged = {timed.figures.endpoint for timed in (*evidence.observed, *evidence.further)}
    if evidence.workload.traffic.info.streams and (rest := [m for m in _OF_STREAMS if m not in judged]):
        reason += f" Not judged: {listed([_OF_STREAMS[metric] for metric in rest])}."
    if evidence.packets is None:
        reason += " That it was on, and met these requests, is taken on the log's word."
    return reason
