"""Decides the verdict on each SLO in each condition. No data never passes, and our own lag never fails."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tailfault.analysis.measure.conditions import Contrast, PlayedSchedule
from tailfault.analysis.measure.limits import LimitGauge, LimitReading
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.measurements import Verdict
from tailfault.analysis.model.summary import SloResult
from tailfault.analysis.stats.arrays import counts
from tailfault.analysis.stats.binomial import breaches, shows_more_than
from tailfault.analysis.stats.power import sample_floor, share_floor
from tailfault.records import CONTROL
from tailfault.store.model import Objective
from tailfault.wording import METRICS, counted, duration, measure, percent

_BROKEN_BY_BACKLOG = ("latency", "ttft", "deadline_misses", "failed")


@dataclass(frozen=True)
class _Ruling:
    verdict: Verdict
    reading: LimitReading
    remarks: tuple[str, ...] = ()
    """A clause for each thing that overruled the samples."""

    def overruled(self, verdict: Verdict, because: str) -> "_Ruling":
        return replace(self, verdict=verdict, remarks=(*self.remarks, because))


def _rule(gauge: LimitGauge, condition: str, workload: MeasuredWorkload, schedule: PlayedSchedule) -> _Ruling:
    """What was measured, unless something about the run overrules it."""
    ruling = _measured(gauge, condition)
    if ruling.verdict == "fail" and workload.service.fails_unaided:
        return ruling
    if workload.service.collapsing and _backlog_would_break(gauge.objective):
        because = "it fails because the service cannot hold this load, and its backlog is still growing"
        return ruling.overruled("fail", because)
    if ruling.reading.samples and workload.sending.problem:
        doubt: str | None = "the load generator fell behind"
    elif ruling.verdict == "fail":
        doubt = _doubt_of_a_breach(gauge, condition)
    else:
        doubt = _too_long_for_its_windows(gauge, ruling, condition, schedule)
        if not doubt and ruling.verdict == "pass":
            doubt = _doubt_of_a_pass(gauge, ruling.reading, condition, workload)
    return ruling.overruled("inconclusive", f"undecided because {doubt}") if doubt else ruling


def _measured(gauge: LimitGauge, condition: str, surely: bool = False) -> _Ruling:
    """The samples, and then the requests that are over the limit in ways that the samples miss."""
    reading, metric = gauge.read(condition, surely), gauge.objective.metric
    ruling = _Ruling(_by_the_samples(gauge.objective, reading), reading)
    if ruling.verdict == "fail" or metric == "failed" or gauge.lacks_deadline:
        return ruling
    if reading.failed and breaches(gauge.allowed, reading.slow_or_failed, reading.requests):
        because = f"but {_failed_requests(reading)}, and a failed request meets no limit"
        return ruling.overruled("fail", because)
    if metric == "max_gap":
        # A stream has a gap in each window that it crosses. Its good ones must not thin out its stall.
        stalled, streams = gauge.stalled_streams(condition, surely)
        seen = f"{stalled:,} of {counted(streams, 'stream')} stalled for longer"
        if breaches(gauge.allowed, stalled, streams):
            return ruling.overruled("fail", f"but {seen}")
        if ruling.verdict == "pass" and stalled > gauge.allowed * streams:
            return ruling.overruled("inconclusive", f"undecided because {seen}; lengthen the run")
    elif gauge.charges.whole:
        # Answers that a fault met only in part would thin its harm out, but they can show a breach.
        over, answers = gauge.crossing_answers(condition)
        if breaches(gauge.allowed, over, answers):
            because = f"but {over:,} of {counted(answers, 'answer')} that met it, if only in part, are over"
            return ruling.overruled("fail", because)
    return ruling


def _by_the_samples(objective: Objective, reading: LimitReading) -> Verdict:
    if not reading.samples:
        return "inconclusive"
    if objective.percentile is None:
        if breaches(objective.limit, reading.over, reading.samples):
            return "fail"
        return "pass" if reading.samples >= share_floor(objective.limit) else "inconclusive"
    if reading.censored:
        return "fail"
    if reading.value is not None:
        return "pass" if reading.value <= objective.limit else "fail"
    shown = shows_more_than(1 - objective.percentile / 100, reading.over, reading.samples)
    return "fail" if shown else "inconclusive"


def _doubt_of_a_breach(gauge: LimitGauge, condition: str) -> str | None:
    if _measured(LimitGauge(gauge.objective, gauge.ledger, as_served=True), condition).verdict != "fail":
        return "only our own send lag puts it over"
    if _measured(gauge, condition, surely=True).verdict != "fail":
        return "it is over only where another fault may have had a part; lengthen the washout"
    return None


def _too_long_for_its_windows(
    gauge: LimitGauge, ruling: _Ruling, condition: str, schedule: PlayedSchedule
) -> str | None:
    """Requests that mostly lie outside a fault's window thin its harm out."""
    windows, observed, reading = schedule.windows_of(condition), gauge.observed, ruling.reading
    if gauge.objective.metric == "failed" or not schedule.harmful_windows or not windows:
        return None
    window_s = max(window.end_s - window.start_s for window in windows)
    wanted = share_floor(gauge.allowed)
    if observed.charges.whole:
        lost_s = min(observed.charges.patience_s, window_s) * len(windows)
        due = int(counts(gauge.ledger.failures.began_s, schedule.spans(condition)).sum())
        short = reading.samples < wanted and (lost_s > window_s * len(windows) / 4 or due >= wanted)
    else:
        lasts_s = observed.usual.median_ms / 1000 if observed.endpoint != "tpot" else 0
        short = lasts_s > window_s / 2 and (ruling.verdict == "pass" or not reading.samples)
        short &= condition != CONTROL or not reading.samples
    if not short:
        return None
    per_window_s = wanted / len(windows) * schedule.horizon_s / max(len(gauge.ledger.failures.began_s), 1)
    return observed.window_needed(math.ceil(per_window_s))


def _doubt_of_a_pass(
    gauge: LimitGauge, reading: LimitReading, condition: str, workload: MeasuredWorkload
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
    if unsent and reading.over + unsent > gauge.allowed * (reading.samples + unsent):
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


def judge_slos(workload: MeasuredWorkload, schedule: PlayedSchedule) -> list[SloResult]:
    results = []
    for objective in schedule.manifest.objectives:
        if objective.workload != workload.name:
            continue
        gauge = LimitGauge(objective, workload.ledger)
        for condition in objective.during or schedule.conditions:
            results.append(_result(gauge, condition, _rule(gauge, condition, workload, schedule)))
    return results


def _result(gauge: LimitGauge, condition: str, ruling: _Ruling) -> SloResult:
    reading = ruling.reading
    by_the_samples = _by_the_samples(gauge.objective, reading)
    return SloResult(
        objective=gauge.objective,
        condition=condition,
        verdict=ruling.verdict,
        value=reading.value,
        censored=reading.censored,
        over_limit=by_the_samples == "fail",
        samples=reading.samples,
        reason="; ".join([_what_samples_show(gauge, reading, by_the_samples), *ruling.remarks]) + ".",
        qualified=bool(ruling.remarks),
    )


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
        return _rule(LimitGauge(objective, workload.ledger), side, workload, schedule).verdict

    return {
        side: max((verdict(slo.objective, side) for slo in own), key=gravity.index, default=None)
        for side in sides
    }


# What the samples show against the limit, in words


def _what_samples_show(gauge: LimitGauge, reading: LimitReading, verdict: Verdict) -> str:
    """`verdict` is that of the samples alone."""
    objective = gauge.objective
    if gauge.lacks_deadline:
        return f"{gauge.ledger.traffic.name} has no deadline to miss"
    if objective.percentile is None:
        return _of_a_share(objective, reading, verdict)
    return _of_a_time(objective, objective.percentile, reading, verdict)


def _failed_requests(reading: LimitReading) -> str:
    return f"{reading.failed:,} of {counted(reading.requests, 'request')} failed"


def _of_a_share(objective: Objective, reading: LimitReading, verdict: Verdict) -> str:
    if not reading.samples:
        return "No request was judged in this condition"
    did = "failed" if objective.metric == "failed" else "missed the deadline"
    seen = f"{reading.over:,} of {counted(reading.samples, 'request')} {did} ({percent(reading.value, 3)})"
    limit = percent(objective.limit, 6)
    if verdict == "inconclusive":
        return f"{seen}, but a limit of {limit} needs {share_floor(objective.limit):,}"
    return f"{seen}, {'within' if verdict == 'pass' else 'over'} the limit of {limit}"


def _of_a_time(objective: Objective, percentile: float, reading: LimitReading, verdict: Verdict) -> str:
    name, limit = measure(objective.metric, percentile), duration(objective.limit, 6)
    found, samples = reading.percentile, reading.samples
    if found is None:
        return f"No {METRICS[objective.metric]} was observed in this condition"
    if found.censored:
        where = "is > timeout" if reading.only_timeouts else "falls among failures"
        return f"{name} {where}, against a limit of {limit}: {_failed_requests(reading)}"
    if found.ms is not None:
        digits = 6 if duration(found.ms) == duration(objective.limit) else 3
        side = "within" if verdict == "pass" else "over"
        rough = f" (rough: only {samples:,} samples)" if found.rough else ""
        return f"{name} is {duration(found.ms, digits)}, {side} the limit of {limit}{rough}"
    if verdict == "fail":
        return f"{name} is over the limit of {limit}, as {reading.over:,} of {samples:,} samples were"
    return f"{name} needs {sample_floor(percentile):,} samples, and has {samples:,}"
