"""The run that confirms the smaller scenario: when it knows, and what it showed."""

from tailfault.analysis.analyse import Verdicts
from tailfault.analysis.model.standing import Standing
from tailfault.analysis.model.summary import Summary
from tailfault.analysis.standing import so_far, standing_of
from tailfault.experiments.live.messages import StoppingRule
from tailfault.features.search.shrink.smaller import Smaller
from tailfault.records import CONTROL
from tailfault.store.run import Run
from tailfault.wording import listed


def stopping_rule(smaller: Smaller) -> StoppingRule | None:
    return StoppingRule(__name__, smaller.condition) if smaller.condition else None


def standing(run: Run, condition: str) -> Standing:
    """As for any run, until the condition is confirmed. It does not wait for the placebo to be cleared."""
    verdicts = Verdicts.of(so_far(run))
    usual = standing_of(verdicts)
    failed = [slo for slo in verdicts.slos if slo.condition == condition and slo.verdict == "fail"]
    broken = {slo.objective.workload for slo in failed if not slo.samples_to_settle}
    blamed = {row.workload for row in verdicts.rows if row.fault == condition and row.verdict == "blamed"}
    if not broken & blamed:
        return usual
    ended = {name: each.model_copy(update={"state": "decided"}) for name, each in usual.conditions.items()}
    return usual.model_copy(update={"conditions": ended})


def confirmation(smaller: Smaller, summary: Summary) -> tuple[bool, str]:
    """Whether a run of it blamed the condition on a workload whose SLO failed under it, and a sentence."""
    condition = smaller.condition
    failed = [slo for slo in summary.slos if slo.verdict == "fail" and slo.condition != CONTROL]
    if not summary.valid:
        return False, f"Not confirmed: the run was invalid. {summary.headline}"
    if condition is None:
        if failed:
            return True, "Confirmed: the smaller timeline failed an SLO. A timeline blames nothing."
        return False, "Not confirmed: the smaller timeline failed no SLO during an episode."
    broken = {slo.objective.workload for slo in failed if slo.condition == condition}
    rows = [row for row in summary.attribution if row.fault == condition and row.workload in broken]
    if blamed := [row.workload for row in rows if row.verdict == "blamed"]:
        return True, f"Confirmed: {condition} is blamed on {listed(blamed)}, and an SLO fails under it."
    if rows:
        return False, f"Not confirmed: an SLO fails under {condition}, but it is not blamed. {rows[0].reason}"
    return False, f"Not confirmed: in the switchback no SLO failed under {condition}."
