"""From a contrast's evidence to one of four verdicts, and the sentence that gives its reason."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

from tailfault.analysis.binomial import upper_bound
from tailfault.analysis.evidence import Evidence, FailureEvidence, Lead, TimeEvidence
from tailfault.analysis.obstacles import (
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
from tailfault.analysis.power import (
    ALPHA,
    CLEAR_BELOW,
    MATERIAL_EFFECT,
    MATERIAL_FAILED_SHARE,
)
from tailfault.analysis.result import FaultVerdict
from tailfault.analysis.wording import change, counted, duration, listed, percent

_MANY_BLOCKS = 200


@dataclass(frozen=True)
class Finding:
    verdict: FaultVerdict
    reason: str
    lead: Lead
    """The endpoint that tells the most."""
    blocks_to_settle: int | None = None


def decide(evidence: Evidence, p_value: float, carry_over: str | None) -> Finding:
    """`p_value` is already corrected for all of the run's tests."""
    finding = _by_the_records(evidence, p_value, carry_over)
    held_back = evidence.subject.stalls.held_back.get(evidence.contrast.condition)
    if not held_back or finding.verdict == "invalid":
        return finding
    if finding.verdict == "cleared":
        return Finding("inconclusive", not_to_be_trusted(held_back), finding.lead)
    reason = f"{finding.reason} In this closed loop, {held_back}."
    if evidence.subject.stalls.wait_ms:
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
        return Finding("inconclusive", f"No effect was seen, but nothing is cleared. {carry_over}", lead)
    return Finding("cleared", _clearance(evidence), lead)


def _flaw(evidence: Evidence) -> str | None:
    if evidence.subject.problem:
        return evidence.subject.problem
    if problem := unconfirmed(evidence):
        return f"The fault {problem}"
    if evidence.packets == 0:
        return not_exercised(evidence.contrast.condition, evidence.subject.name)
    return None


def _blame(evidence: Evidence) -> Finding | None:
    """The endpoint that is large enough must be significant itself, not ride on another's significance."""
    failures = evidence.failures
    more_failed = failures.rise >= MATERIAL_FAILED_SHARE
    slower = [
        timed
        for timed in evidence.timed
        if timed.p_value <= ALPHA
        and min(timed.figures.effect or 0, timed.net_effect) >= MATERIAL_EFFECT
        and mostly_sound(evidence, timed)
    ]
    if slower:
        lead = max(slower, key=lambda timed: timed.figures.effect or 0)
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
    failures = evidence.failures
    if void := failures_unreadable(evidence):
        return Finding("inconclusive", void, failures)
    if failures.rise >= MATERIAL_FAILED_SHARE:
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
    elif not timed.pooled_fault_ms < (1 + CLEAR_BELOW) * max(timed.pooled_control_ms, 1e-9):
        blocks = 2 * evidence.blocks
        reason = (
            f"Most windows are unharmed, but over {evidence.pool(timed)} {name} is "
            f"{duration(timed.pooled_fault_ms)}, against {duration(timed.pooled_control_ms)}. "
            f"It may strike rarely; try {blocks} blocks."
        )
    elif obstacle := hidden_by(timed, evidence):
        reason = obstacle
    else:
        return None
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


def _clearance(evidence: Evidence) -> str:
    failures = evidence.failures
    bounds = [
        f"{change(timed.figures.interval[1])} on {timed.name}"
        for timed in evidence.timed
        if timed.figures.interval and timed.figures.interval[1] is not None
    ]
    ceiling = percent(upper_bound(failures.fault_failed, max(failures.fault_requests, 1)))
    reason = (
        f"Its effect is at most {listed(bounds)}. {failures.fault_failed:,} of "
        f"{counted(failures.fault_requests, 'request')} failed, which allows a true share of up to {ceiling}."
    )
    if evidence.subject.traffic.info.streams:
        unjudged = (
            "TPOT and whole-stream latency" if len(bounds) > 1 else "Gaps, TPOT and whole-stream latency"
        )
        reason += f" {unjudged} were not judged."
    if evidence.packets is None:
        reason += " That it was on, and met these requests, is taken on the log's word."
    return reason
