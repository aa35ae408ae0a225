"""Holds what was measured to its budgets. What was not measured, or not well enough, never passes."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from tailfault.analysis.stats.arrays import Floats
from tailfault.analysis.stats.binomial import shows_more_than, upper_bound
from tailfault.analysis.stats.percentiles import percentile_of
from tailfault.features.check.results import LimitingHop, MeasuredOutage, PathMtu, Timing, Verdict
from tailfault.wording import duration, figure, percent

NOT_MEASURED = "not measured"
NEEDS_A_PROBER = "only a prober at the far end can test it: make that host a node that UDP reaches"

_STANDING_QUEUE_MS = 1.0


class BudgetVerdict(NamedTuple):
    measured: str
    verdict: Verdict
    reason: str = ""


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    found = set(verdicts)
    return "fail" if "fail" in found else "pass" if found == {"pass"} else "inconclusive"


def judge_mtu(found: PathMtu, least: int) -> BudgetVerdict:
    if found.at_least and found.at_least >= least:
        return BudgetVerdict(size_of(found), "pass")
    if found.mtu is None:
        return BudgetVerdict(size_of(found), "inconclusive", found.problem or "")
    return (
        BudgetVerdict(str(found.mtu), "pass")
        if found.mtu >= least
        else BudgetVerdict(str(found.mtu), "fail", limit_of(found))
    )


def judge_black_hole(found: PathMtu) -> BudgetVerdict:
    if found.mtu is None:
        return BudgetVerdict(NOT_MEASURED, "inconclusive", found.problem or "")
    if found.limit == "black_hole":
        return BudgetVerdict(f"over {found.mtu}", "fail", limit_of(found))
    if found.direction == "round trip" and found.limit == "icmp":
        reason = f"no echo over {found.mtu} bytes arrives, so no larger reply tried the way back"
        return BudgetVerdict(NOT_MEASURED, "inconclusive", f"{reason}; {NEEDS_A_PROBER}")
    return BudgetVerdict("none", "pass")


def judge_time(timing: Timing, ordered_ms: Floats, percentile: float, limit_ms: float) -> BudgetVerdict:
    if not timing.sent:
        return BudgetVerdict(NOT_MEASURED, "inconclusive", timing.problem or "no probe was sent")
    value = percentile_of(ordered_ms, percentile)
    if value.censored:
        return BudgetVerdict("lost", "fail", f"{timing.lost:,} of {timing.sent:,} probes were lost")
    if value.ms is None:
        return BudgetVerdict(
            NOT_MEASURED, "inconclusive", f"{len(ordered_ms):,} probes are too few; raise probe_for"
        )
    if value.ms <= limit_ms:
        return _passed(duration(value.ms), timing)
    if value.ms - timing.own_lag_ms <= limit_ms:
        reason = f"our own delay line ran up to {duration(timing.own_lag_ms)} late, which could explain it"
        return BudgetVerdict(duration(value.ms), "inconclusive", reason)
    return BudgetVerdict(duration(value.ms), "fail")


def judge_loss(timing: Timing, limit: float, idle: Timing) -> BudgetVerdict:
    if timing.loss is None:
        return BudgetVerdict(NOT_MEASURED, "inconclusive", timing.problem or "no probe was sent")
    measured, counts = percent(timing.loss), f"{timing.lost:,} of {timing.sent:,} probes were lost"
    if shows_more_than(limit, timing.lost, timing.sent):
        return BudgetVerdict(measured, "fail", counts)
    queued_ms = (timing.p50_ms or 0) - (idle.p50_ms or math.inf)
    if queued_ms > _STANDING_QUEUE_MS + timing.own_lag_ms:
        reason = (
            f"the load keeps {duration(queued_ms)} of queue, which has room for small probes even while it"
            " drops large packets; lower the load, or measure the workloads with `tailfault run`"
        )
        return BudgetVerdict(measured, "inconclusive", reason)
    bound = upper_bound(timing.lost, timing.sent)
    if bound <= limit or limit == 0:
        return _passed(measured, timing)
    return BudgetVerdict(
        measured, "inconclusive", f"{counts}, which allows up to {percent(bound)}; raise probe_for"
    )


def judge_outage(outage: MeasuredOutage, limit_ms: float) -> BudgetVerdict:
    if outage.at_least_ms is None:
        return BudgetVerdict(NOT_MEASURED, "inconclusive", outage.problem or "")
    if outage.at_least_ms > limit_ms:
        return BudgetVerdict(length_of(outage), "fail", outage.problem or "")
    if (outage.at_most_ms or math.inf) <= limit_ms:
        return BudgetVerdict(length_of(outage), "pass")
    return BudgetVerdict(
        length_of(outage), "inconclusive", outage.problem or "the budget lies between two probes"
    )


def size_of(found: PathMtu) -> str:
    return f"at least {found.at_least}" if found.at_least else str(found.mtu or NOT_MEASURED)


def length_of(outage: MeasuredOutage) -> str:
    if outage.at_least_ms is None:
        return NOT_MEASURED
    if outage.at_most_ms is None:
        return f"over {duration(outage.at_least_ms)}"
    return f"{figure(outage.at_least_ms)} to {figure(outage.at_most_ms)} ms"


def limit_of(found: PathMtu) -> str:
    if found.hop is None:
        return found.problem or "the sender's own interface"
    return f"{'reported by ICMP' if found.limit == 'icmp' else 'a black hole'} {_where(found.hop)}"


def _where(hop: LimitingHop) -> str:
    if not hop.exact:
        stretch = f"between {hop.after} and {hop.before}" if hop.before else f"beyond {hop.after}"
        return f"somewhere {stretch}; the hop cannot be named, since a router there does not answer"
    if hop.before is None:
        return f"at {hop.after}"
    named = f" (link {hop.link})" if hop.link else f" (out of {hop.interface})" if hop.interface else ""
    back = ", or anywhere on the way back" if hop.or_on_the_way_back else ""
    return f"between {hop.after} and {hop.before}{named}{back}"


def _passed(measured: str, timing: Timing) -> BudgetVerdict:
    return (
        BudgetVerdict(measured, "inconclusive", timing.problem)
        if timing.problem
        else BudgetVerdict(measured, "pass")
    )
