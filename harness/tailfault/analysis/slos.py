"""Judges each objective in each of its conditions. No data never passes, and our own lag never fails."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tailfault.analysis.arrays import Floats, Span, within
from tailfault.analysis.binomial import shows_more_than
from tailfault.analysis.conditions import Contrast, History
from tailfault.analysis.in_flight import until_struck_ms
from tailfault.analysis.percentiles import count_failed, count_over, in_order, percentile_of
from tailfault.analysis.power import sample_floor, share_floor
from tailfault.analysis.results import SloResult, Verdict
from tailfault.analysis.subject import Subject
from tailfault.analysis.traffic import Traffic
from tailfault.analysis.wording import METRICS, counted, duration, measure, percent
from tailfault.records import CONTROL
from tailfault.store.model import Objective

_BROKEN_BY_BACKLOG = ("latency", "ttft", "deadline_misses", "failed")


@dataclass(frozen=True)
class _Reading:
    verdict: Verdict
    clause: str
    value: float | None = None
    censored: bool = False
    samples: int = 0
    over_limit: bool = False
    qualified: bool = False

    def overruled(self, verdict: Verdict, because: str) -> "_Reading":
        return replace(self, verdict=verdict, clause=f"{self.clause}; {because}", qualified=True)


def judge_slos(subject: Subject, history: History) -> list[SloResult]:
    results = []
    served = subject.traffic.as_served()
    for objective in history.manifest.objectives:
        if objective.workload != subject.name:
            continue
        for condition in objective.during or history.conditions:
            reading = _judge(objective, condition, subject, served, history)
            results.append(
                SloResult(
                    objective=objective,
                    condition=condition,
                    verdict=reading.verdict,
                    value=reading.value,
                    censored=reading.censored,
                    over_limit=reading.over_limit,
                    samples=reading.samples,
                    reason=f"{reading.clause}.",
                    qualified=reading.qualified,
                )
            )
    return results


def slo_verdicts_across(
    contrast: Contrast, subject: Subject, judged: Sequence[SloResult], history: History
) -> dict[str, Verdict | None]:
    """For each side, the gravest verdict on the objectives that name either, even where one is not named."""
    sides = (contrast.baseline, contrast.condition)
    own = [slo for slo in judged if slo.objective.workload == subject.name and slo.condition in sides]
    known = {(slo.objective, slo.condition): slo.verdict for slo in own}
    gravity: list[Verdict] = ["pass", "inconclusive", "fail"]

    def verdict(objective: Objective, side: str) -> Verdict:
        if (objective, side) in known:
            return known[objective, side]
        return _judge(objective, side, subject, subject.traffic.as_served(), history).verdict

    return {
        side: max((verdict(slo.objective, side) for slo in own), key=gravity.index, default=None)
        for side in sides
    }


def _judge(
    objective: Objective, condition: str, subject: Subject, served: Traffic, history: History
) -> _Reading:
    spans = history.spans(condition, subject.margins.request_s)
    reading = _read(objective, subject.traffic, spans)
    if not reading.samples or (reading.verdict == "fail" and subject.holding.fails_unaided):
        return reading
    if subject.holding.collapsing and _backlog_would_break(objective):
        because = "it fails because the service cannot hold this load, and its backlog is still growing"
        return reading.overruled("fail", because)
    if subject.sending.problem:
        return reading.overruled("inconclusive", "undecided because the load generator fell behind")
    if reading.verdict == "fail" and _read(objective, served, spans).verdict != "fail":
        return reading.overruled("inconclusive", "undecided because only our own send lag puts it over")
    if reading.verdict == "pass" and (missing := _not_shown(condition, subject.name, history)):
        return reading.overruled("inconclusive", f"undecided because {missing}")
    if reading.verdict == "pass" and (stall := _hidden_stall(objective, condition, subject, history)):
        return reading.overruled("inconclusive", f"undecided because {stall}")
    if reading.verdict == "fail":
        # Jitter compares a request with the one before it, which may lie outside the spans.
        own = subject.traffic if objective.metric == "jitter" else subject.traffic.during(spans)
        spared = own.at_best(until_struck_ms(own, history, condition))
        if _read(objective, spared, spans).verdict != "fail":
            return _laid_on_a_later_fault(reading, history.is_fault_free(condition))
    return reading


def _hidden_stall(objective: Objective, condition: str, subject: Subject, history: History) -> str | None:
    """A stall longer than the limit would have broken it for the requests that a closed loop did not send."""
    waits_ms = [subject.stalls.wait_ms.get(window.index, 0) for window in history.windows_of(condition)]
    longest_ms = max(waits_ms, default=0)
    if condition == CONTROL or objective.metric != "latency" or longest_ms <= objective.limit:
        return None
    return f"this closed loop stalled for {duration(longest_ms)}, and sent little meanwhile"


def _backlog_would_break(objective: Objective) -> bool:
    allows_everything = objective.percentile is None and objective.limit >= 1
    return objective.metric in _BROKEN_BY_BACKLOG and not allows_everything


def _laid_on_a_later_fault(reading: _Reading, fault_free: bool) -> _Reading:
    """Under a fault the breach stands, since some fault was on. With none, it was not shown."""
    doubt = "only requests that ran on into a later fault's window put it over"
    if fault_free:
        return reading.overruled("inconclusive", f"undecided because {doubt}")
    return reading.overruled("fail", doubt)


def _not_shown(condition: str, workload: str, history: History) -> str | None:
    windows = history.windows_of(condition)
    unconfirmed = sum(history.problem(window) is not None for window in windows)
    if unconfirmed:
        return f"{condition} was not confirmed in {unconfirmed} of {counted(len(windows), 'window')}"
    if history.packets(condition, workload) == 0:
        return f"{condition} met none of the packets of {workload}"
    return None if history.completed else "the run did not complete"


def _read(objective: Objective, traffic: Traffic, spans: list[Span]) -> _Reading:
    chosen = within(traffic.due_s, spans)
    if not chosen.any():
        return _Reading("inconclusive", "No request was judged in this condition")
    if objective.percentile is not None:
        ordered = in_order(traffic.times(objective.metric)[chosen])
        only_timeouts = bool((traffic.ok | traffic.timed_out)[chosen].all())
        return _read_time(objective, objective.percentile, ordered, only_timeouts)
    events = ~traffic.ok if objective.metric == "failed" else traffic.missed_deadline
    if events is None:
        return _Reading("inconclusive", f"{traffic.name} has no deadline to miss")
    return _read_share(objective, int(events[chosen].sum()), int(chosen.sum()))


def _read_time(objective: Objective, percentile: float, ordered: Floats, only_timeouts: bool) -> _Reading:
    name, limit, samples = measure(objective.metric, percentile), objective.limit, len(ordered)
    if not samples:
        return _Reading("inconclusive", f"No request had a {METRICS[objective.metric]}")
    found = percentile_of(ordered, percentile)
    verdict: Verdict
    if found.censored:
        verdict = "fail"
        failed = f"{count_failed(ordered):,} of {counted(samples, 'request')} failed"
        where = "is > timeout" if only_timeouts else "falls among failures"
        clause = f"{name} {where}, against a limit of {duration(limit, 6)}: {failed}"
    elif found.ms is not None:
        verdict = "pass" if found.ms <= limit else "fail"
        digits = 6 if duration(found.ms) == duration(limit) else 3
        side = "within" if verdict == "pass" else "over"
        clause = f"{name} is {duration(found.ms, digits)}, {side} the limit of {duration(limit, 6)}"
        clause += f" (rough: only {samples:,} samples)" if found.rough else ""
    elif shows_more_than(1 - percentile / 100, over := count_over(ordered, limit), samples):
        verdict = "fail"
        clause = f"{name} is over the limit of {duration(limit, 6)}, as {over:,} of {samples:,} samples were"
    else:
        verdict = "inconclusive"
        clause = f"{name} needs {sample_floor(percentile):,} samples, and has {samples:,}"
    return _Reading(verdict, clause, found.ms, found.censored, samples, over_limit=verdict == "fail")


def _read_share(objective: Objective, events: int, samples: int) -> _Reading:
    share, floor, limit = events / samples, share_floor(objective.limit), percent(objective.limit, 6)
    did = "failed" if objective.metric == "failed" else "missed the deadline"
    seen = f"{events:,} of {counted(samples, 'request')} {did} ({percent(share, 3)})"
    over = share > objective.limit * (1 + 1e-12)
    if over and (samples >= floor or shows_more_than(objective.limit, events, samples)):
        return _Reading("fail", f"{seen}, over the limit of {limit}", share, samples=samples, over_limit=True)
    if samples >= floor:
        return _Reading("pass", f"{seen}, within the limit of {limit}", share, samples=samples)
    return _Reading("inconclusive", f"{seen}, but a limit of {limit} needs {floor:,}", share, samples=samples)
