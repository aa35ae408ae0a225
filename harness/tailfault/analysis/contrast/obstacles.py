"""What keeps evidence from being trusted, in words. It holds for faults and comparisons alike."""

import math

from tailfault.analysis.contrast.evidence import Evidence, Lead, TimeEvidence
from tailfault.analysis.measure.ledger import Observations
from tailfault.wording import counted, duration, duration_or_failure


def not_exercised(fault: str, workload: str) -> str:
    return f"Not exercised: none of the packets of {workload} met {fault}."


def not_to_be_trusted(held_back: str) -> str:
    return f"The requests that were sent show no harm, but this is a closed loop: {held_back}."


def window_needed(observed: Observations, sampling_s: float = 0) -> str:
    """A clause for observations too long for one window. `sampling_s` of each window must be left to them."""
    charges, usual_ms = observed.charges, observed.usual.tail_ms
    needed_s = math.ceil(
        max(
            2 * charges.patience_s, charges.patience_s + sampling_s, 4 * usual_ms / 1000 * (not charges.whole)
        )
    )
    washout = "" if charges.whole else f", with washouts of {math.ceil(charges.patience_s)} s"
    what = "an answer" if observed.endpoint == "latency" else "a wait"
    return (
        f"{what} takes up to {duration(usual_ms)}, so too few lie within one window; "
        f"that needs windows of {needed_s} s{washout}"
    )


def unconfirmed(evidence: Evidence) -> str | None:
    """The end of a sentence, if over a quarter of the blocks are not known to have been as planned."""
    problems = evidence.unconfirmed
    if len(problems) <= evidence.blocks / 4:
        return None
    return f"was not confirmed in {len(problems)} of {counted(evidence.blocks, 'block')}: {problems[0]}."


def untested(evidence: Evidence) -> str | None:
    """A sentence without its stop, if no result of so few blocks could survive the correction."""
    needed, had = evidence.needed_blocks, len(evidence.confirmed)
    return (
        f"Not tested: that takes at least {needed} blocks in this run, and it had {had}"
        if had < needed
        else None
    )


def room_for_harm(timed: TimeEvidence) -> float:
    if timed.figures.interval is None:
        return -math.inf
    high = timed.figures.interval[1]
    return 1e9 + (timed.figures.effect or 0) if high is None else high


def void_blocks(evidence: Evidence, endpoint: Lead) -> int:
    return len(evidence.unconfirmed) + endpoint.lagged_blocks


def mostly_sound(evidence: Evidence, endpoint: Lead) -> bool:
    return void_blocks(evidence, endpoint) <= evidence.blocks / 4


def _void_sentence(evidence: Evidence, endpoint: Lead) -> str:
    what = endpoint.name if isinstance(endpoint, TimeEvidence) else "failures"
    return (
        f"{void_blocks(evidence, endpoint)} of {evidence.blocks} blocks are void: "
        f"in {endpoint.lagged_blocks}, tailfault's own lag could explain the {what}. "
        "Give it more CPU or less load."
    )


def spoilt_by_lag(evidence: Evidence) -> str | None:
    observed = [timed for timed in evidence.timed if timed.blocks or timed.lagged_blocks]
    if observed and not any(mostly_sound(evidence, timed) for timed in observed):
        return _void_sentence(evidence, max(observed, key=room_for_harm))
    return None


def unreadable(timed: TimeEvidence, evidence: Evidence) -> str | None:
    """Why too few of the blocks can be trusted to rule an effect out."""
    if not mostly_sound(evidence, timed):
        return _void_sentence(evidence, timed)
    if timed.blocks < evidence.needed_blocks and not timed.observed.charges.fits:
        return f"Not compared on {timed.name}: {window_needed(timed.observed)}."
    if timed.blocks < evidence.needed_blocks:
        return (
            f"Only {timed.blocks} of {evidence.blocks} blocks could be compared on {timed.name}; "
            "each of a block's windows needs a sample. Lengthen the window."
        )
    if timed.shaken_blocks > evidence.blocks / 4:
        return (
            f"Neither shown nor ruled out: {timed.name} went {timed.movement()}, but tailfault's own lag "
            f"could explain the differences in {timed.shaken_blocks} of {evidence.blocks} blocks. "
            "Give it more CPU."
        )
    return None


def failures_unreadable(evidence: Evidence) -> str | None:
    """The blocks that are void are those that had failures, so the rest cannot rule failures out."""
    return None if mostly_sound(evidence, evidence.failures) else _void_sentence(evidence, evidence.failures)


def hidden_by(timed: TimeEvidence, evidence: Evidence) -> str | None:
    """What could hide an effect that was not seen."""
    figures = timed.figures
    usual = duration_or_failure(figures.control_ms)
    if figures.control_ms is None or figures.control_ms > evidence.washout_ms:
        return (
            f"No effect was seen, but a {timed.name} of {usual} outlasts the "
            f"{duration(evidence.washout_ms)} washout, so windows blur into each other. Lengthen the washout."
        )
    if timed.usual_lag_ms > figures.control_ms / 2:
        return (
            f"No effect was seen, but tailfault's own lag of {duration(timed.usual_lag_ms)} in a typical "
            f"window could hide one in a {timed.name} of {usual}. Give it more CPU."
        )
    return None
