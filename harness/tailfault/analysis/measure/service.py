"""Whether the service held its load while no fault was on. If it did not, there is nothing to compare with.

Controls can also be ruined by the fault before them. That voids attribution too, but it is no overload, so
an overload must have begun unprovoked.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tailfault.analysis.measure.conditions import History, span_of
from tailfault.analysis.measure.ledger import Ledger
from tailfault.analysis.measure.requests import Requests
from tailfault.analysis.stats.arrays import Flags, Floats, Span, counts, divide, kept, within
from tailfault.analysis.stats.percentiles import Signal, select
from tailfault.analysis.stats.power import FULL_WINDOW
from tailfault.records import CONTROL, Outcome
from tailfault.wording import METRICS, duration, figure, percent

FAILING_SHARE = 0.10
BACKLOG_FACTOR = 5.0
BACKLOG_MS = 200.0
"""A stretch is backed up when its median is both that many times, and that much more than, the best one."""
_ENOUGH = 20
_STRETCHES = 10
_GROWTH = 1.1


@dataclass(frozen=True)
class Holding:
    problem: str | None = None
    """A sentence, if the controls are no baseline: by overload, or by not recovering from the faults."""
    overload: str | None = None
    """The symptom, if the service was in trouble with no fault to set it off."""
    collapsing: bool = False
    """It was overloaded, and its backlog was still growing at the end."""
    never_answered: bool = False

    @property
    def overloaded(self) -> bool:
        return self.overload is not None

    @property
    def fails_unaided(self) -> bool:
        return self.overloaded or self.never_answered


@dataclass(frozen=True)
class _Stretches:
    """Stretches that held requests, in order of time."""

    spans: list[Span]
    median_ms: Floats
    failing: Flags
    troubled: Flags


def judge_holding(ledger: Ledger, history: History) -> Holding:
    """It looks at all of the controls' time, that which the ledger gives to a fault's recovery included."""
    traffic, wait = ledger.traffic, _on_arrival(ledger)
    best_ms = _best_median(wait)
    controls = _assess(_control_spans(history, traffic), wait, ledger, best_ms)
    if not controls.spans:
        return Holding()
    if total_failure := _total_failure(traffic):
        return Holding(total_failure, never_answered=True)
    later = controls.troubled[len(controls.spans) // 2 :]
    lasting = later.mean() >= 0.75 and later[-1]
    symptom = _symptom(controls, ledger, best_ms)
    service = "simulated service" if traffic.info.simulated else "service"
    if (lasting or controls.failing.mean() > 0.5) and _unprovoked(history, wait, ledger, controls, best_ms):
        load = f"{traffic.name} at {figure(traffic.info.offered_rps)} requests/s"
        if traffic.info.closed_loop:
            load = f"the users of {traffic.name}"
        problem = f"The {service} cannot hold {load} even with no fault: {symptom}."
        if history.manifest.origin and len(traffic.rows) < FULL_WINDOW:  # too few to lay it on the load
            return Holding(f"With no fault on {traffic.name}, {symptom}.", overload=symptom)
        return Holding(problem, overload=symptom, collapsing=_still_growing(wait, controls, best_ms))
    if controls.troubled.mean() > 0.5 and not history.is_steady:
        return Holding(
            f"The {service} did not hold {traffic.name} even between the faults: {symptom}. It is overloaded "
            "or slow to recover; a run with no faults will tell which.",
        )
    return Holding()


def fell_behind(ledger: Ledger, history: History) -> str | None:
    """A sentence, if answers took ever longer and the last came well after the load had ended."""
    traffic = ledger.traffic
    due_s, took_s = traffic.due_s[traffic.ok], traffic.column("latency_ms")[traffic.ok] / 1000
    if len(took_s) < 6 or history.harmful_windows:
        return None
    first_s, middle_s, last_s = (select(third.copy(), 50) for third in np.array_split(took_s, 3))
    ended_s = float((due_s + took_s).max())
    is_growing = middle_s > _GROWTH * first_s and last_s > max(_GROWTH * middle_s, 2 * first_s)
    if not is_growing or ended_s - history.horizon_s < max(2 * first_s, history.horizon_s / 4):
        return None
    return (
        f"The service fell behind on {traffic.name}: the last answer to {figure(history.horizon_s)} s of "
        f"requests came at {figure(ended_s)} s, and answers went from {duration(1000 * first_s)} to "
        f"{duration(1000 * last_s)}."
    )


def _on_arrival(ledger: Ledger) -> Signal:
    """A backlog is met on arrival. Its waits are so long that the ledger gives nearly all to some fault."""
    traffic, wait = ledger.traffic, ledger.wait
    ms = traffic.times(wait.endpoint)
    known = ~np.isnan(ms)
    return Signal(wait.endpoint, kept(traffic.due_s, known), kept(ms, known), wait.timeout_ms)


def _total_failure(traffic: Requests) -> str | None:
    """A service that never answered may be down or misaddressed. Nothing shows that the load is why."""
    records = traffic.records
    if ((records.workload == traffic.name) & (records.outcome == Outcome.OK.value)).any():
        return None
    sent = pd.DataFrame({"outcome": records.outcome, "error": records.error}).iloc[traffic.rows[traffic.sent]]
    outcome = sent.outcome.mode().iloc[0]
    alike = sent[sent.outcome == outcome]
    messages = alike.error.dropna().mode()
    message = f" ({str(messages.iloc[0]).rstrip('.')})" if len(messages) else ""
    how_many = "" if len(alike) == len(traffic.rows) else f", {len(alike):,} of {len(traffic.rows):,}"
    return f"Every request of {traffic.name} failed{how_many} with {outcome}{message}."


def _still_growing(wait: Signal, controls: _Stretches, best_ms: float) -> bool:
    """Whether a backed-up median rose from each third of the controls' later half to the next."""
    waits_ms = wait.ms[within(wait.at_s, controls.spans)]
    thirds = np.array_split(waits_ms[len(waits_ms) // 2 :], 3)
    first_ms, middle_ms, last_ms = (select(third, 50) for third in thirds)
    rising = middle_ms > _GROWTH * first_ms and last_ms > _GROWTH * middle_ms
    return rising and middle_ms > backed_up_from(best_ms)


def backed_up_from(best_ms: float) -> float:
    return max(BACKLOG_FACTOR * best_ms, best_ms + BACKLOG_MS)


def _control_spans(history: History, traffic: Requests) -> list[Span]:
    if history.manifest.mode == "switchback":
        return [span_of(window) for window in history.windows_of(CONTROL)]
    spans = history.spans(CONTROL)
    requests = counts(traffic.due_s, spans)
    per_stretch = max(_ENOUGH, int(requests.sum()) // _STRETCHES)
    return [
        stretch
        for span, count in zip(spans, requests, strict=True)
        for stretch in divide(span, max(1, count // per_stretch))
    ]


def opening_of(requests: int) -> int:
    """How many of a run's first requests show the service before any queue."""
    return min(_ENOUGH, max(5, requests // 15))


def _best_median(wait: Signal) -> float:
    """The service at its best: in its first half second, before any queue, or in the run's best tenth."""
    if not len(wait.ms):
        return math.nan
    opening = max(opening_of(len(wait.ms)), int(np.searchsorted(wait.at_s, wait.at_s[0] + 0.5)))
    tenths = np.array_split(wait.ms, max(1, min(_STRETCHES, len(wait.ms) // _ENOUGH)))
    return min(select(part.copy(), 50) for part in [wait.ms[:opening], *tenths])


def _assess(spans: list[Span], wait: Signal, ledger: Ledger, best_ms: float) -> _Stretches:
    spans = [span for span, due in zip(spans, counts(wait.at_s, spans), strict=True) if due]
    median_ms = wait.scores(spans, [50]).ms[:, 0]
    failed, among = ledger.failures.count(spans)
    failing = failed > FAILING_SHARE * among
    backed_up = median_ms > backed_up_from(best_ms)
    return _Stretches(spans, median_ms, failing, failing | backed_up)


def _unprovoked(history: History, wait: Signal, ledger: Ledger, controls: _Stretches, best_ms: float) -> bool:
    """Whether the trouble was under way before any fault, or began without a fault's jolt."""
    faulty = [span_of(window) for window in history.harmful_windows if window.start_s < history.horizon_s]
    if not faulty:
        return True
    lead_in = _assess(divide(Span(0, min(faulty).start_s), 3), wait, ledger, best_ms)
    if len(lead_in.spans) == 3:
        first_ms, middle_ms, last_ms = lead_in.median_ms
        growing = first_ms < middle_ms < last_ms and last_ms > max(2 * first_ms, first_ms + BACKLOG_MS / 10)
        if growing or lead_in.troubled[-1]:
            return True
    run = _assess(sorted({*lead_in.spans[-1:], *controls.spans, *faulty}), wait, ledger, best_ms)
    onset = int(run.troubled.argmax())
    if run.spans[onset].end_s <= min(faulty).start_s:
        return True
    gradual = onset > 0 and not run.failing[onset] and run.median_ms[onset] <= 2 * run.median_ms[onset - 1]
    return bool(gradual and run.troubled[onset:].mean() >= 0.9)


def _symptom(controls: _Stretches, ledger: Ledger, best_ms: float) -> str:
    if controls.failing.sum() >= controls.troubled.sum() / 2:
        failed, among = ledger.failures.total(controls.spans)
        return f"{percent(failed / max(among, 1))} of its requests failed"
    backed_up_ms = select(controls.median_ms[controls.troubled], 50)
    metric = METRICS[ledger.wait.endpoint]
    return f"its median {metric} grew from {duration(best_ms)} to {duration(backed_up_ms)}"
