"""From a contrast's evidence to one of four verdicts, and the sentence that gives its reason."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist

from tailfault.analysis.binomial import upper_bound
from tailfault.analysis.evidence import Evidence, FailureEvidence, TimeEvidence
from tailfault.analysis.power import (
    ALPHA,
    CLEAR_BELOW,
    MATERIAL_EFFECT,
    MATERIAL_FAILED_SHARE,
    advised_blocks,
    min_blocks,
)
from tailfault.analysis.results import EndpointEffect, FaultVerdict
from tailfault.analysis.wording import change, counted, duration, listed, measure, percent

_MANY_BLOCKS = 200


@dataclass(frozen=True)
class Finding:
    verdict: FaultVerdict
    reason: str
    lead: TimeEvidence | FailureEvidence
    """The endpoint that tells the most."""
    blocks_to_settle: int | None = None


def not_exercised(fault: str, workload: str) -> str:
    return f"Not exercised: none of the packets of {workload} met {fault}."


def decide(evidence: Evidence, p_value: float, tests: int, carry_over: str | None) -> Finding:
    """`p_value` is already corrected for all of the run's tests."""
    finding = _by_the_records(evidence, p_value, tests, carry_over)
    held_back = evidence.subject.stalls.held_back.get(evidence.contrast.condition)
    if not held_back or finding.verdict == "invalid":
        return finding
    if finding.verdict == "cleared":
        return Finding("inconclusive", not_to_be_trusted(held_back), finding.lead)
    reason = f"{finding.reason} In this closed loop, {held_back}."
    if evidence.subject.stalls.wait_ms:
        reason += " A stalled window is scored by its longest wait."
    return replace(finding, reason=reason)


def not_to_be_trusted(held_back: str) -> str:
    return f"The requests that were sent show no harm, but this is a closed loop: {held_back}."


def _by_the_records(evidence: Evidence, p_value: float, tests: int, carry_over: str | None) -> Finding:
    lead = max(evidence.timed, key=_room_for_harm)
    if flaw := _flaw(evidence):
        return Finding("invalid", flaw, lead)
    needed = min_blocks(tests, evidence.baselines)
    confirmed = evidence.blocks - len(evidence.unconfirmed)
    if confirmed < needed:
        reason = f"Not tested: that takes at least {needed} blocks in this run, and it had {confirmed}."
        return Finding("inconclusive", reason, lead, max(needed, advised_blocks(evidence.baselines)))
    if p_value <= ALPHA and (blame := _blame(evidence)):
        return blame
    if spoilt := spoilt_by_lag(evidence):
        return Finding("invalid", spoilt, lead)
    if doubt := _doubt(evidence, tests):
        return doubt
    if carry_over:
        return Finding("inconclusive", f"No effect was seen, but nothing is cleared. {carry_over}", lead)
    return Finding("cleared", _clearance(evidence), lead)


def _room_for_harm(timed: TimeEvidence) -> float:
    if timed.figures.interval is None:
        return -math.inf
    high = timed.figures.interval[1]
    return 1e9 + (timed.figures.effect or 0) if high is None else high


def _flaw(evidence: Evidence) -> str | None:
    unconfirmed = evidence.unconfirmed
    if evidence.subject.problem:
        return evidence.subject.problem
    if len(unconfirmed) > evidence.blocks / 4:
        where = f"{len(unconfirmed)} of {counted(evidence.blocks, 'block')}"
        return f"The fault was not confirmed in {where}: {unconfirmed[0]}."
    if evidence.packets == 0:
        return not_exercised(evidence.contrast.condition, evidence.subject.name)
    return None


def void_blocks(evidence: Evidence, endpoint: TimeEvidence | FailureEvidence) -> int:
    return len(evidence.unconfirmed) + endpoint.lagged_blocks


def mostly_sound(evidence: Evidence, endpoint: TimeEvidence | FailureEvidence) -> bool:
    return void_blocks(evidence, endpoint) <= evidence.blocks / 4


def _void_sentence(evidence: Evidence, timed: TimeEvidence) -> str:
    return (
        f"{void_blocks(evidence, timed)} of {evidence.blocks} blocks are void: in {timed.lagged_blocks}, "
        f"tailfault's own lag could explain the {_name(timed.figures)}. Give it more CPU or less load."
    )


def spoilt_by_lag(evidence: Evidence) -> str | None:
    observed = [timed for timed in evidence.timed if timed.blocks or timed.lagged_blocks]
    if observed and not any(mostly_sound(evidence, timed) for timed in observed):
        return _void_sentence(evidence, max(observed, key=_room_for_harm))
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
        reason = f"It raised {_name(lead.figures)} {_movement(lead.figures)}."
        return Finding("blamed", f"{reason} {_failures(failures)}" if more_failed else reason, lead)
    if more_failed and failures.p_value <= ALPHA and mostly_sound(evidence, failures):
        return Finding("blamed", _failures(failures), failures)
    return None


def _movement(figures: EndpointEffect) -> str:
    """Such as "from 31 ms to 62 ms (+100%; 95% interval +80% to +125%)"."""
    times = f"from {duration(figures.control_ms)} to {duration(figures.fault_ms)}"
    return times if figures.fault_ms is None else f"{times} ({_size(figures)})"


def _name(figures: EndpointEffect) -> str:
    return measure(figures.endpoint, figures.percentile)


def _size(figures: EndpointEffect) -> str:
    effect = change(figures.effect or 0)
    low, high = figures.interval or (None, None)
    if figures.lower_bound:
        return f"at least {effect}"
    if low is None or high is None:
        return effect
    return f"{effect}; 95% interval {change(low)} to {change(high)}"


def _failures(failures: FailureEvidence) -> str:
    with_it, without = percent(failures.fault_share or 0), percent(failures.control_share or 0)
    return f"{with_it} of requests failed with it, against {without} without."


def _doubt(evidence: Evidence, tests: int) -> Finding | None:
    """The first thing that stands between the fault and its clearance."""
    # A stream that arrives in one piece has no gaps to judge.
    observed = [evidence.timed[0], *(t for t in evidence.timed[1:] if t.blocks or t.lagged_blocks)]
    for timed in sorted(observed, key=_room_for_harm, reverse=True):
        if doubt := _doubt_about(timed, evidence, tests):
            return doubt
    failures = evidence.failures
    if failures.rise >= MATERIAL_FAILED_SHARE:
        blocks = 2 * evidence.blocks
        reason = f"{_failures(failures)} That could be chance; try {blocks} blocks."
        return Finding("inconclusive", reason, failures, blocks)
    return None


def _doubt_about(timed: TimeEvidence, evidence: Evidence, tests: int) -> Finding | None:
    figures, name = timed.figures, _name(timed.figures)
    high = figures.interval[1] if figures.interval else None
    blocks = None
    if obstacle := unreadable(timed, evidence, tests):
        reason = obstacle
    elif high is None or high >= CLEAR_BELOW:
        blocks = _blocks_to_settle(timed, evidence.blocks, tests)
        advice = f"About {blocks} blocks" if blocks <= _MANY_BLOCKS else f"Only over {_MANY_BLOCKS} blocks"
        reason = f"Neither shown nor ruled out: {name} went {_movement(figures)}. {advice} would settle it."
    elif not timed.pooled_fault_ms < (1 + CLEAR_BELOW) * max(timed.pooled_control_ms, 1e-9):
        blocks = 2 * evidence.blocks
        reason = (
            f"Most windows are unharmed, but over all of them {name} is {duration(timed.pooled_fault_ms)}, "
            f"against {duration(timed.pooled_control_ms)}. It may strike rarely; try {blocks} blocks."
        )
    elif obstacle := hidden_by(timed, evidence):
        reason = obstacle
    else:
        return None
    return Finding("inconclusive", reason, timed, blocks)


def unreadable(timed: TimeEvidence, evidence: Evidence, tests: int) -> str | None:
    """Why too few of the blocks can be trusted to rule an effect out."""
    name = _name(timed.figures)
    if not mostly_sound(evidence, timed):
        return _void_sentence(evidence, timed)
    if timed.blocks < min_blocks(tests, evidence.baselines):
        return (
            f"Only {timed.blocks} of {evidence.blocks} blocks could be compared on {name}; "
            "each of a block's windows needs a sample. Lengthen the window."
        )
    if timed.shaken_blocks > evidence.blocks / 4:
        return (
            f"Neither shown nor ruled out: {name} went {_movement(timed.figures)}, but tailfault's own lag "
            f"could explain the differences in {timed.shaken_blocks} of {evidence.blocks} blocks. "
            "Give it more CPU."
        )
    return None


def hidden_by(timed: TimeEvidence, evidence: Evidence) -> str | None:
    """What could hide an effect that was not seen."""
    figures, name = timed.figures, _name(timed.figures)
    if figures.control_ms is None or figures.control_ms > evidence.washout_ms:
        return (
            f"No effect was seen, but a {name} of {duration(figures.control_ms)} outlasts the "
            f"{duration(evidence.washout_ms)} washout, so windows blur into each other. Lengthen the washout."
        )
    if timed.usual_lag_ms > figures.control_ms / 2:
        return (
            f"No effect was seen, but tailfault's own lag of {duration(timed.usual_lag_ms)} in a typical "
            f"window could hide one in a {name} of {duration(figures.control_ms)}. Give it more CPU."
        )
    return None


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
        f"{change(timed.figures.interval[1])} on {_name(timed.figures)}"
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
