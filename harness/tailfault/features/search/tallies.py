"""From one round's run to a tally for each window and limit, less what says nothing about the service.

The ledger says what each window answers for. What is decided here is how a window of seconds can speak for a
level that would stay on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tailfault.analysis.measure.charges import EDGE_S
from tailfault.analysis.measure.conditions import PlayedSchedule, span_of
from tailfault.analysis.measure.own_lag import lag_samples
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.stats.arrays import Floats, Span, counts, divide, merged, within, without
from tailfault.analysis.stats.binomial import shows_more_than
from tailfault.analysis.stats.percentiles import select
from tailfault.analysis.stats.power import MATERIAL_EFFECT
from tailfault.analysis.stats.randomisation import rank_sum_z
from tailfault.features.search.levels import WindowTally
from tailfault.features.search.meter import OWN_LAG, LimitMeter
from tailfault.records import CONTROL
from tailfault.store.model import Objective, Window
from tailfault.store.run import Run

UNCONFIRMED = "the fault was not confirmed"
UNTOUCHED = "the fault met none of the workload's packets"
BACKLOG = "the service had not recovered from an earlier window"
BAD_CONTROLS = "its block's controls were over the limit too"
FEW_STREAMS = "fewer streams than usual were in flight"
TOO_LONG = "no whole answer fits in so short a time"
CUT_SHORT = "the fault ended while slow requests were still waiting"
TIMING_OUT = "at that pace streams would time out, which takes a schedule.window of twice the timeout to show"

STEADY_WINDOWS = 4
_SETTLING_TRIPS = 3
_THINNED_SHARE = 0.25
_SURE = 2.5
"""In standard errors, if observations were independent."""
_LEAST_BACKLOG = 0.001
"""In seconds of waiting gained each second. A load that is 0.1% over capacity gains this."""


class Counted(NamedTuple):
    objective: int
    """Its place among the objectives."""
    condition: str
    tally: WindowTally


@dataclass(frozen=True)
class Levels:
    """What a round's faults stand for."""

    lasting: bool
    """They would stay on. Otherwise each is an outage, once in a window's time."""
    added_s: float
    """What the harshest adds to a round trip."""
    wait_s: float
    answer_s: float
    """How long a wait, and a stream's whole answer, is expected to need the fault."""

    @property
    def settling_s(self) -> float:
        """A path that has just grown longer needs more connections, which one that is long already has."""
        return _SETTLING_TRIPS * self.added_s

    def followed_s(self, limit_ms: float, whole: bool) -> float:
        """How long before a fault's end a request must begin. By its limit it is known to be over or not."""
        return min(limit_ms / 1000, self.answer_s if whole else self.wait_s)


def workloads_of(run: Run, schedule: PlayedSchedule) -> dict[str, MeasuredWorkload]:
    processes = list(lag_samples(run).values())
    return {name: MeasuredWorkload.of(run, name, schedule, processes) for name in run.manifest.workloads}


def count_round(
    number: int,
    schedule: PlayedSchedule,
    workloads: dict[str, MeasuredWorkload],
    objectives: Sequence[Objective],
    levels: Levels | None = None,
) -> Iterator[Counted]:
    """Without `levels`, each window stands only for itself."""
    for place, objective in enumerate(objectives):
        meter = LimitMeter.of(number, workloads[objective.workload], objective)
        if schedule.manifest.mode == "steady":
            yield from (Counted(place, CONTROL, tally) for tally in _steady(meter, schedule))
            continue
        windows = schedule.settled_windows
        tallies = [_window(meter, schedule, window, levels) for window in windows]
        spoilt = _spoilt_blocks(windows, tallies, meter.allowed)
        for window, tally in zip(windows, tallies, strict=True):
            void = BAD_CONTROLS if window.faults and window.block in spoilt else None
            yield Counted(place, window.condition, replace(tally, void=tally.void or void))


def _steady(meter: LimitMeter, schedule: PlayedSchedule) -> Iterator[WindowTally]:
    """What streams do after the load has ended is left out, since the service is then emptying."""
    if not (spans := schedule.spans(CONTROL)):
        return
    start_s, end_s = spans[0].start_s, spans[-1].end_s
    loaded, stalls = Span(start_s, end_s - EDGE_S), merged(stall.span for stall in schedule.stalls)
    growing = is_growing(meter.workload, loaded)
    if meter.observed.charges.whole:
        loaded = Span(start_s, max(start_s, end_s - answer_s(meter.workload, 50)))
    for part in divide(loaded, STEADY_WINDOWS):
        sound = without(part, stalls)
        yield replace(meter.tally(sound, sound), growing=growing)


def _window(
    meter: LimitMeter, schedule: PlayedSchedule, window: Window, levels: Levels | None
) -> WindowTally:
    workload, charges = meter.workload, meter.observed.charges
    spans = _spans(meter, window, levels)
    of_failures = workload.ledger.failures.charges
    tally = meter.tally(spans, of_failures.of_windows([window]), bool(levels and levels.lasting))
    if schedule.problem(window):
        return replace(tally, void=UNCONFIRMED)
    if window.index in schedule.spoiled:
        return replace(tally, void=OWN_LAG)
    if window.faults and not any(schedule.packets(each, workload.name) for each in schedule.conditions):
        return replace(tally, void=UNTOUCHED)
    if window.unrecovered_from or window.index in charges.unsettled or window.index in of_failures.unsettled:
        return replace(tally, void=tally.void or BACKLOG)
    if workload.stalls.wait_ms.get(window.index, 0) > meter.limit_ms:
        return replace(tally, stalled=True)
    if tally.void or not window.faults or shows_more_than(meter.allowed, tally.over, tally.samples):
        return tally
    if charges.whole and not any(span.length_s for span in spans):
        return replace(tally, void=TOO_LONG)
    if _has_few_streams(workload, window):
        return replace(tally, void=FEW_STREAMS)
    return replace(tally, void=_understated(meter, window, levels, tally)) if levels else tally


def _spans(meter: LimitMeter, window: Window, levels: Levels | None) -> list[Span]:
    """The ledger's, less the observations that meet a level only in part."""
    charges, (start_s, end_s) = meter.observed.charges, span_of(window)
    if not levels or not window.faults:
        return charges.of_windows([window])
    followed_s = levels.followed_s(meter.limit_ms, charges.whole)
    if not levels.lasting:
        # An outage opens its window, so the whole answers that it strikes are those that were under way.
        struck = Span(start_s - followed_s, end_s - followed_s)
        return [struck] if charges.whole else charges.of_windows([window])
    left_out = [Span(start_s - EDGE_S, start_s + levels.settling_s + EDGE_S)]
    if meter.objective.metric not in ("max_gap", "tpot"):  # a stream's parts end with the window
        left_out.append(Span(end_s - followed_s, end_s))
    return [left for span in charges.of_windows([window]) for left in without(span, merged(left_out))]


def _has_few_streams(workload: MeasuredWorkload, window: Window) -> bool:
    """The run has only begun, or an earlier fault has ended the streams that this one would have met."""
    if not workload.traffic.info.streams:
        return False
    failures = workload.ledger.failures
    before = [Span(window.start_s - answer_s(workload, 50), window.start_s - EDGE_S)]
    lost = int(counts(failures.at_s, before)[0])
    return bool(before[0].start_s < 0 or lost > _THINNED_SHARE * counts(failures.began_s, before)[0])


def refill_s(workload: MeasuredWorkload, condition: str) -> float:
    """How long after a condition that ends the streams in flight there are as many again; else 0."""
    thins = (
        workload.traffic.info.streams and (workload.ledger.failures.share(condition) or 0) > _THINNED_SHARE
    )
    return answer_s(workload, 50) if thins else 0.0


def _understated(meter: LimitMeter, window: Window, levels: Levels, tally: WindowTally) -> str | None:
    """Why a level that stayed on might break the limit, though this window did not."""
    if not levels.lasting:
        return None
    ledger, metric = meter.workload.ledger, meter.objective.metric
    waits, limit_ms = meter.observed, min(meter.limit_ms, meter.observed.timeout_ms)
    if metric in ("tpot", "jitter"):
        waits, limit_ms = ledger.wait, waits.timeout_ms
    followed = Span(window.start_s, window.end_s - levels.followed_s(limit_ms, waits.charges.whole))
    chosen = within(waits.at_s, [followed])
    at_s, ms = waits.at_s[chosen], waits.ms[chosen]
    unknown = np.count_nonzero((ms <= limit_ms) & (at_s + ms / 1000 > window.end_s))
    if unknown > meter.allowed * tally.samples:
        return CUT_SHORT
    if not ledger.traffic.info.streams or span_of(window).length_s >= 2 * ledger.traffic.info.timeout_s:
        return None
    paces_ms = ledger.observe("tpot").pooled([Span(window.start_s + levels.settling_s, window.end_s)])
    tokens = ledger.traffic.column("output_tokens")[ledger.traffic.ok]
    if not len(paces_ms) or not len(tokens):
        return None
    return TIMING_OUT if np.mean(tokens * paces_ms.mean() > waits.timeout_ms) > meter.allowed else None


def _spoilt_blocks(
    windows: Sequence[Window], tallies: Sequence[WindowTally], allowed: float
) -> set[int | None]:
    """Those in which the limit broke with no fault on. The choice never looks at a level's own window."""
    broken: dict[int | None, list[bool]] = {}
    for window, tally in zip(windows, tallies, strict=True):
        if not window.faults and tally.samples and not tally.void:
            broken.setdefault(window.block, []).append(shows_more_than(allowed, tally.over, tally.samples))
    return {block for block, controls in broken.items() if all(controls)}


def answer_s(workload: MeasuredWorkload, percentile: float) -> float:
    """How long this share of the answers took, or less."""
    traffic = workload.traffic
    return float(np.nan_to_num(select(traffic.column("latency_ms")[traffic.ok], percentile))) / 1000


def is_growing(workload: MeasuredWorkload, span: Span) -> bool:
    """Whether a steady run was still on its way up when it ended, so that it says nothing of the load.

    Near saturation a batch or a backlog takes minutes to grow, and a limit holds until it has. Requests in
    flight rise while the first answers are under way, and after that only if times do.
    """
    if workload.service.collapsing or span.start_s < answer_s(workload, 50):
        return True
    ledger = workload.ledger
    first, _, last = divide(span, 3)
    least_ms = 1000 * _LEAST_BACKLOG * (last.start_s - first.start_s)
    times = [(each, least_ms) for each in (ledger.wait, ledger.whole) if each]
    paces = [(each, 0.0) for each in ledger.timed if each.endpoint == "tpot"]
    return any(_rose(each.pooled([first]), each.pooled([last]), least) for each, least in times + paces)


def _rose(before: Floats, after: Floats, least_ms: float) -> bool:
    """By a material step in the median, which a rank-sum test bears out."""
    if not len(before) or not len(after):
        return False
    was_ms, is_ms = select(before.copy(), 50), select(after.copy(), 50)
    material = is_ms > max((1 + MATERIAL_EFFECT) * was_ms, was_ms + least_ms)
    return material and rank_sum_z(after, before) > _SURE
