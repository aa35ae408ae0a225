"""From the evidence on both directions of a comparison to one of five verdicts, and its reason."""

from dataclasses import dataclass

from tailfault.analysis.contrast.evidence import Evidence, FailureEvidence, Lead, TimeEvidence
from tailfault.analysis.contrast.obstacles import (
    failures_unreadable,
    hidden_by,
    mostly_sound,
    spoilt_by_lag,
    unconfirmed,
    unreadable,
    untested,
)
from tailfault.analysis.contrast.pooled import pooled_harm
from tailfault.analysis.model.findings import ComparisonVerdict
from tailfault.analysis.stats.power import ALPHA, CLEAR_BELOW, MATERIAL_EFFECT, MATERIAL_FAILED_SHARE
from tailfault.wording import change, listed, percent

_MARGIN = 1 + CLEAR_BELOW
_PAIRED = " block by block"
"""Why the change may differ from the ratio of the two times."""


@dataclass(frozen=True)
class Ruling:
    verdict: ComparisonVerdict
    reason: str
    lead: Lead


@dataclass(frozen=True)
class Direction:
    """That the condition is worse than its baseline, or that it is better."""

    evidence: Evidence
    p_value: float
    """Corrected for all of the run's comparisons."""

    def shown(self, by_medians: bool) -> Lead | None:
        """A tail if one moved, else the failed share, else a median. It must be significant itself."""
        if self.p_value > ALPHA:
            return None
        evidence = self.evidence
        for group in (evidence.timed, evidence.further):
            if found := [each for each in group if _shown(each, evidence)]:
                return evidence.telling(found)
        if _shown(evidence.failures, evidence):
            return evidence.failures
        found = [each for each in evidence.medians if by_medians and _shown(each, evidence)]
        return evidence.telling(found) if found else None


def least_p(evidence: Evidence) -> float:
    """Of the endpoints that moved enough to matter. The others are paid for, but lend nothing."""
    endpoints: list[Lead] = [*evidence.timed, *evidence.further, evidence.failures, *evidence.medians]
    return min((each.p_value for each in endpoints if _moved(each, evidence)), default=1.0)


def _shown(endpoint: Lead, evidence: Evidence) -> bool:
    return endpoint.p_value <= ALPHA / 2 and _moved(endpoint, evidence)


def _moved(endpoint: Lead, evidence: Evidence) -> bool:
    if not mostly_sound(evidence, endpoint):
        return False
    if isinstance(endpoint, FailureEvidence):
        return (-endpoint.rise if evidence.falling else endpoint.rise) >= MATERIAL_FAILED_SHARE
    # Where both sides are censored, their scores differ only by the failed share, which speaks for itself.
    return endpoint.net_effect >= MATERIAL_EFFECT and not _both_censored(endpoint)


def _both_censored(timed: TimeEvidence) -> bool:
    return timed.figures.control_ms is None and timed.figures.fault_ms is None


@dataclass(frozen=True)
class Circumstances:
    """What is known of a comparison apart from its windows' scores."""

    is_build: bool
    flaw: str | None
    unmet: str | None
    """That the mitigation never touched this workload. It can still be shown to harm it."""
    carry_over: str | None


def rule(worse: Direction, better: Direction, known: Circumstances) -> Ruling:
    evidence = worse.evidence
    lead = max(evidence.timed, key=_width)
    problem = unconfirmed(evidence)
    if flaw := evidence.workload.problem or (problem and f"It {problem}") or known.flaw:
        return Ruling("invalid", flaw, lead)
    too_few = untested(evidence)
    harm, gain = (None if too_few else each.shown(known.is_build) for each in (worse, better))
    if harm:
        mixed = f" On the other hand: {_told(gain, evidence)}" if gain else ""
        return Ruling("worse", _told(harm, evidence) + mixed, harm)
    if known.unmet:
        return Ruling("invalid", known.unmet, lead)
    if too_few:
        return Ruling("inconclusive", f"{too_few}; use {evidence.advised_blocks}.", lead)
    if gain:
        return Ruling("better", _told(gain, evidence), gain)
    if spoilt := spoilt_by_lag(evidence):
        return Ruling("invalid", spoilt, lead)
    if doubt := _doubt(evidence, known):
        return doubt
    names = listed([timed.name for timed in evidence.timed if timed.blocks])
    reason = f"Any difference in {names} lies within {change(1 / _MARGIN - 1)} to {change(CLEAR_BELOW)}."
    return Ruling("no_different", reason, lead)


def _width(timed: TimeEvidence) -> float:
    """The largest ratio, either way, that its interval allows."""
    if timed.figures.interval is None:
        return 0
    low, high = timed.figures.interval
    return float("inf") if low is None or high is None else max(1 + high, 1 / max(1 + low, 1e-12))


def _doubt(evidence: Evidence, known: Circumstances) -> Ruling | None:
    """The first thing that keeps the two from being called alike."""
    observed = sorted(evidence.observed, key=_width, reverse=True)
    for timed in observed:
        if reason := unreadable(timed, evidence) or _apart(timed, evidence):
            return Ruling("inconclusive", reason, timed)
    if void := failures_unreadable(evidence):
        return Ruling("inconclusive", void, evidence.failures)
    if abs(evidence.failures.rise) >= MATERIAL_FAILED_SHARE:
        reason = f"{_failures(evidence.failures)} That could be chance; try {2 * evidence.blocks} blocks."
        return Ruling("inconclusive", reason, evidence.failures)
    held_back = evidence.workload.stalls.held_back
    stalled = held_back.get(evidence.contrast.condition) or held_back.get(evidence.contrast.baseline)
    if caveat := known.carry_over or (stalled and f"This is a closed loop: {stalled}."):
        return Ruling(
            "inconclusive", f"No difference was seen, but one could be hidden. {caveat}", observed[0]
        )
    return None


def _apart(timed: TimeEvidence, evidence: Evidence) -> str | None:
    name, more = timed.name, f"Try {2 * evidence.blocks} blocks."
    if _both_censored(timed):
        return f"On both sides {name} falls among failures. {_failures(evidence.failures)}"
    if _width(timed) >= _MARGIN:
        return f"Neither shown nor ruled out: {name} went {timed.movement(_PAIRED)}. {more}"
    if pooled := pooled_harm(evidence, timed, either_way=True):
        return f"Most windows are alike, but {pooled}. {more}"
    return hidden_by(timed, evidence)


def _told(lead: Lead, evidence: Evidence) -> str:
    failures = evidence.failures
    if isinstance(lead, FailureEvidence):
        return _failures(failures)
    verb = "raised" if (lead.figures.effect or 0) > 0 else "cut"
    also = f" {_failures(failures)}" if abs(failures.rise) >= MATERIAL_FAILED_SHARE else ""
    return f"It {verb} {lead.name} {lead.movement(_PAIRED)}.{also}"


def _failures(failures: FailureEvidence) -> str:
    before, after = percent(failures.control_share or 0), percent(failures.fault_share or 0)
    return f"The failed share went from {before} to {after}."
