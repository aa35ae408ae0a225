"""Judges each objective in each of its conditions. No data never passes, and our own lag never fails."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailfault.analysis.contrast.obstacles import window_needed
from tailfault.analysis.measure.conditions import Contrast, PlayedSchedule
from tailfault.analysis.measure.ledger import Ledger
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.measurements import Verdict
from tailfault.analysis.model.summary import SloResult
from tailfault.analysis.stats.arrays import Floats, Span, counts, within
from tailfault.analysis.stats.binomial import shows_more_than
from tailfault.analysis.stats.percentiles import count_failed, count_over, percentile_of
from tailfault.analysis.stats.power import allowed_share, sample_floor, share_floor
from tailfault.records import CONTROL
from tailfault.store.model import Objective
from tailfault.wording import METRICS, counted, duration, measure, percent

_BROKEN_BY_BACKLOG = ("latency", "ttft", "deadline_misses", "failed")


@dataclass(frozen=True)
class _Reading:
    verdict: Verdict
    clause: str
    value: float | None = None
    censored: bool = False
    samples: int = 0
    over: int = 0
    """How many of the samples are over the limit."""
    over_limit: bool = False
    qualified: bool = False

    def overruled(self, verdict: Verdict, because: str) -> "_Reading":
        return replace(self, verdict=verdict, clause=f"{self.clause}; {because}", qualified=True)


def judge_slos(workload: MeasuredWorkload, schedule: PlayedSchedule) -> list[SloResult]:
    results = []
    for objective in schedule.manifest.objectives:
        if objective.workload != workload.name:
            continue
        gauge = _Gauge(objective, workload.ledger)
        for condition in objective.during or schedule.conditions:
            reading = _judge(gauge, condition, workload, schedule)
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
    contrast: Contrast, workload: MeasuredWorkload, judged: Sequence[SloResult], schedule: PlayedSchedule
) -> dict[str, Verdict | None]:
    """For each side, the gravest verdict on the objectives that name either, even where one is not named."""
    sides = (contrast.baseline, contrast.condition)
    own = [slo for slo in judged if slo.objective.workload == workload.name and slo.condition in sides]
    known = {(slo.objective, slo.condition): slo.verdict for slo in own}
    gravity: list[Verdict] = ["pass", "inconclusive", "fail"]

    def verdict(objective: Objective, side: str) -> Verdict:
        if (objective, side) in known:
            return known[objective, side]
        return _judge(_Gauge(objective, workload.ledger), side, workload, schedule).verdict

    return {
        side: max((verdict(slo.objective, side) for slo in own), key=gravity.index, default=None)
        for side in sides
    }


class _Gauge:
    """One objective, read off the ledger."""

    def __init__(self, objective: Objective, ledger: Ledger, as_served: bool = False) -> None:
        self.objective, self.ledger = objective, ledger
        is_time = objective.percentile is not None
        self.observed = ledger.observe(objective.metric if is_time else "latency", as_served)
        self.charges = ledger.failures.charges if objective.metric == "failed" else self.observed.charges

    def read(self, condition: str, surely: bool = False) -> _Reading:
        """`surely` leaves out the time in which another fault may have had a part."""
        objective, failures, traffic = self.objective, self.ledger.failures, self.ledger.traffic
        spans, of_failures = (
            each.surely_of(condition) if surely else each.of(condition)
            for each in (self.charges, failures.charges)
        )
        failed, requests = failures.total(of_failures)
        if objective.metric == "failed":
            return _read_share(objective, failed, requests)
        ordered = self.observed.pooled(spans)
        if objective.percentile is not None:
            only_timeouts = bool(traffic.timed_out[failures.rows_in(of_failures)].all())
            reading = self._read_time(objective.percentile, ordered, only_timeouts, failed, requests)
        elif traffic.info.deadline_s is None:
            return _Reading("inconclusive", f"{traffic.name} has no deadline to miss")
        else:
            reading = _read_share(
                objective, count_over(ordered, 1000 * traffic.info.deadline_s), len(ordered)
            )
        if reading.verdict == "fail":
            return reading
        # A stream that was refused has no gaps, and one that was cut had its first token in time.
        slow = (reading.over - count_failed(ordered)) / max(len(ordered), 1)
        if failed and _breaches(allowed_share(objective), failed + round(slow * requests), requests):
            because = f"but {_failed(failed, requests)}, and a failed request meets no limit"
            return reading.overruled("fail", because)
        if objective.metric == "max_gap":
            return self._by_stream(reading, spans)
        return self._with_crossing(reading, condition) if self.charges.whole else reading

    def _by_stream(self, reading: _Reading, spans: Sequence[Span]) -> _Reading:
        """A stream has a gap in each window that it crosses. Its good ones must not thin out its stall."""
        observed, allowed = self.observed, allowed_share(self.objective)
        stalled = np.unique(
            observed.rows[within(observed.at_s, spans) & (observed.ms > self.objective.limit)]
        )
        older = ~within(self.ledger.traffic.due_s[stalled], spans)
        streams = int(counts(self.ledger.failures.began_s, spans).sum() + older.sum())
        seen = f"{len(stalled):,} of {counted(streams, 'stream')} stalled for longer"
        if _breaches(allowed, len(stalled), streams):
            return reading.overruled("fail", f"but {seen}")
        if reading.verdict == "pass" and len(stalled) > allowed * streams:
            return reading.overruled("inconclusive", f"undecided because {seen}; lengthen the run")
        return reading

    def _with_crossing(self, reading: _Reading, condition: str) -> _Reading:
        """Answers that a fault met only in part would thin its harm out, but they can show a breach."""
        objective, deadline_s = self.objective, self.ledger.traffic.info.deadline_s
        ordered = self.observed.pooled(self.charges.met_alone(condition))
        over = count_over(ordered, objective.limit if objective.percentile else 1000 * (deadline_s or 0))
        if not _breaches(allowed_share(objective), over, len(ordered)):
            return reading
        because = f"but {over:,} of {counted(len(ordered), 'answer')} that met it, if only in part, are over"
        return reading.overruled("fail", because)

    def _read_time(
        self, percentile: float, ordered: Floats, only_timeouts: bool, failed: int, requests: int
    ) -> _Reading:
        objective = self.objective
        name, limit, samples = measure(objective.metric, percentile), objective.limit, len(ordered)
        if not samples:
            return _Reading("inconclusive", f"No {METRICS[objective.metric]} was observed in this condition")
        found, over = percentile_of(ordered, percentile), count_over(ordered, limit)
        verdict: Verdict
        if found.censored:
            verdict = "fail"
            where = "is > timeout" if only_timeouts else "falls among failures"
            clause = f"{name} {where}, against a limit of {duration(limit, 6)}: {_failed(failed, requests)}"
        elif found.ms is not None:
            verdict = "pass" if found.ms <= limit else "fail"
            digits = 6 if duration(found.ms) == duration(limit) else 3
            side = "within" if verdict == "pass" else "over"
            clause = f"{name} is {duration(found.ms, digits)}, {side} the limit of {duration(limit, 6)}"
            clause += f" (rough: only {samples:,} samples)" if found.rough else ""
        elif shows_more_than(1 - percentile / 100, over, samples):
            verdict = "fail"
            clause = (
                f"{name} is over the limit of {duration(limit, 6)}, as {over:,} of {samples:,} samples were"
            )
        else:
            verdict = "inconclusive"
            clause = f"{name} needs {sample_floor(percentile):,} samples, and has {samples:,}"
        return _Reading(verdict, clause, found.ms, found.censored, samples, over, verdict == "fail")


def _judge(gauge: _Gauge, condition: str, workload: MeasuredWorkload, schedule: PlayedSchedule) -> _Reading:
    objective, reading = gauge.objective, gauge.read(condition)
    if reading.verdict == "fail" and workload.service.fails_unaided:
        return reading
    if workload.service.collapsing and _backlog_would_break(objective):
        because = "it fails because the service cannot hold this load, and its backlog is still growing"
        return reading.overruled("fail", because)
    if reading.samples and workload.sending.problem:
        doubt: str | None = "the load generator fell behind"
    elif reading.verdict == "fail":
        doubt = _doubt_of_a_breach(gauge, condition)
    else:
        doubt = _too_long_for_its_windows(gauge, reading, condition, schedule)
        doubt = doubt or (
            _doubt_of_a_pass(gauge, reading, condition, workload) if reading.verdict == "pass" else None
        )
    return reading.overruled("inconclusive", f"undecided because {doubt}") if doubt else reading


def _doubt_of_a_breach(gauge: _Gauge, condition: str) -> str | None:
    if _Gauge(gauge.objective, gauge.ledger, as_served=True).read(condition).verdict != "fail":
        return "only our own send lag puts it over"
    if gauge.read(condition, surely=True).verdict != "fail":
        return "it is over only where another fault may have had a part; lengthen the washout"
    return None


def _too_long_for_its_windows(
    gauge: _Gauge, reading: _Reading, condition: str, schedule: PlayedSchedule
) -> str | None:
    """Requests that mostly lie outside a fault's window thin its harm out."""
    windows, observed = schedule.windows_of(condition), gauge.observed
    if gauge.objective.metric == "failed" or not schedule.harmful_windows or not windows:
        return None
    window_s = max(window.end_s - window.start_s for window in windows)
    wanted = share_floor(allowed_share(gauge.objective))
    if observed.charges.whole:
        lost_s = min(observed.charges.patience_s, window_s) * len(windows)
        due = int(counts(gauge.ledger.failures.began_s, schedule.spans(condition)).sum())
        short = reading.samples < wanted and (lost_s > window_s * len(windows) / 4 or due >= wanted)
    else:
        lasts_s = observed.usual.median_ms / 1000 if observed.endpoint != "tpot" else 0
        short = lasts_s > window_s / 2 and (reading.verdict == "pass" or not reading.samples)
        short &= condition != CONTROL or not reading.samples
    if not short:
        return None
    per_window_s = wanted / len(windows) * schedule.horizon_s / max(len(gauge.ledger.failures.began_s), 1)
    return window_needed(observed, math.ceil(per_window_s))


def _doubt_of_a_pass(
    gauge: _Gauge, reading: _Reading, condition: str, workload: MeasuredWorkload
) -> str | None:
    schedule, objective = gauge.charges.schedule, gauge.objective
    windows = schedule.windows_of(condition)
    if unconfirmed := sum(schedule.problem(window) is not None for window in windows):
        return f"{condition} was not confirmed in {unconfirmed} of {counted(len(windows), 'window')}"
    if schedule.packets(condition, workload.name) == 0:
        return f"{condition} met none of the packets of {workload.name}"
    if not schedule.completed:
        return "the run did not complete"
    if objective.metric == "tpot" and not gauge.ledger.traffic.shows_pace:
        return "most answers did not show how many tokens came after their first chunk"
    unsent = gauge.ledger.unsent(gauge.charges.of(condition))
    if unsent and reading.over + unsent > allowed_share(objective) * (reading.samples + unsent):
        return f"{counted(unsent, 'request')} went unsent, which could put it over"
    if gauge.charges.lost_share(condition) > 0.5:
        return "the service spent most of this time recovering from faults; lengthen the washout"
    # A stall longer than the limit would have broken it for the requests that a closed loop did not send.
    longest_ms = max((workload.stalls.wait_ms.get(window.index, 0) for window in windows), default=0)
    if condition != CONTROL and objective.metric == "latency" and longest_ms > objective.limit:
        return f"this closed loop stalled for {duration(longest_ms)}, and sent little meanwhile"
    return None


def _backlog_would_break(objective: Objective) -> bool:
    allows_everything = objective.percentile is None and objective.limit >= 1
    return objective.metric in _BROKEN_BY_BACKLOG and not allows_everything


def _failed(failed: int, requests: int) -> str:
    return f"{failed:,} of {counted(requests, 'request')} failed"


def _breaches(allowed: float, events: int, samples: int) -> bool:
    over = events > allowed * samples * (1 + 1e-12)
    return over and (
        samples >= share_floor(allowed) or shows_more_than(allowed, min(events, samples), samples)
    )


def _read_share(objective: Objective, events: int, samples: int) -> _Reading:
    if not samples:
        return _Reading("inconclusive", "No request was judged in this condition")
    share, floor, limit = events / samples, share_floor(objective.limit), percent(objective.limit, 6)
    did = "failed" if objective.metric == "failed" else "missed the deadline"
    seen = f"{events:,} of {counted(samples, 'request')} {did} ({percent(share, 3)})"
    reading = _Reading(
        "inconclusive", f"{seen}, but a limit of {limit} needs {floor:,}", share, False, samples, events
    )
    if _breaches(objective.limit, events, samples):
        return replace(reading, verdict="fail", clause=f"{seen}, over the limit of {limit}", over_limit=True)
    if samples >= floor:
        return replace(reading, verdict="pass", clause=f"{seen}, within the limit of {limit}")
    return reading
