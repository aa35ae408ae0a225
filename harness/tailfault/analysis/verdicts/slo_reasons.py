"""The clause that says what an SLO's samples show against its limit. It decides nothing."""

from tailfault.analysis.measure.limits import LimitGauge, LimitReading
from tailfault.analysis.model.measurements import Verdict
from tailfault.analysis.stats.power import sample_floor, share_floor
from tailfault.store.model import Objective
from tailfault.wording import METRICS, counted, duration, measure, percent


def what_samples_show(gauge: LimitGauge, reading: LimitReading, verdict: Verdict) -> str:
    """`verdict` is that of the samples alone."""
    objective = gauge.objective
    if gauge.lacks_deadline:
        return f"{gauge.ledger.traffic.name} has no deadline to miss"
    if objective.percentile is None:
        return _of_a_share(objective, reading, verdict)
    return _of_a_time(objective, objective.percentile, reading, verdict)


def failed_requests(reading: LimitReading) -> str:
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
        return f"{name} {where}, against a limit of {limit}: {failed_requests(reading)}"
    if found.ms is not None:
        digits = 6 if duration(found.ms) == duration(objective.limit) else 3
        side = "within" if verdict == "pass" else "over"
        rough = f" (rough: only {samples:,} samples)" if found.rough else ""
        return f"{name} is {duration(found.ms, digits)}, {side} the limit of {limit}{rough}"
    if verdict == "fail":
        return f"{name} is over the limit of {limit}, as {reading.over:,} of {samples:,} samples were"
    return f"{name} needs {sample_floor(percentile):,} samples, and has {samples:,}"
