"""Measures the symptoms. It is given a workload's records and two sets of spans, and never a fault."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailfault.analysis.arrays import Flags, Floats, Indices, Span, cuts, divide
from tailfault.analysis.coincidence import sub_windows
from tailfault.analysis.diagnosis.account import SHORTEST_TIMER_MS
from tailfault.analysis.diagnosis.picked import Picked, largest, pick, places_in
from tailfault.analysis.diagnosis.symptoms import Change, Symptoms
from tailfault.analysis.diagnosis.watch import Watch
from tailfault.analysis.power import CLEAR_BELOW, MATERIAL_EFFECT
from tailfault.analysis.result import Endpoint
from tailfault.analysis.signals import Signal, Signals
from tailfault.analysis.traffic import Traffic

_LEAST_TAIL, _MOST_TAIL, _MOST_SAMPLED = 3, 500, 20_000
_NEIGHBOURS = 10
_MOST_PARTS = 10_000
_ALWAYS_FITS_BYTES = 576
_BUFFERED_BYTES = 65_536
"""The upload of more than this may wait for the server to read it."""
_REFUSALS = (429, 503)


@dataclass(frozen=True)
class Question:
    """Why is this percentile worse in `fault` than in `control`?"""

    endpoint: Endpoint
    percentile: float | None
    control: Sequence[Span]
    fault: Sequence[Span]
    by_sub_windows: bool = False
    """The percentile is the median sub-window's, as in a timeline, and not that of a fault's onset."""


@dataclass(frozen=True)
class _Waits:
    """A signal with each failure at the time that it really took, and the request behind each wait."""

    signal: Signal
    ms: Floats
    due_s: Floats


@dataclass(frozen=True)
class _Side:
    """Places in `waits` (`tail`), and in the traffic (`tail_requests` and `sample`)."""

    waits: _Waits
    spans: Sequence[Span]
    tail: Indices
    tail_per_s: float
    tail_requests: Indices
    sample: Indices

    @property
    def ms(self) -> Floats:
        return self.waits.ms[self.tail]

    @property
    def waiting(self) -> Floats:
        """When each of the tail began and ended its wait."""
        began_s = self.waits.signal.at_s[self.tail]
        return np.column_stack([began_s, began_s + self.ms / 1000])


def examine(
    traffic: Traffic, signals: Signals, watch: Watch, questions: Sequence[Question]
) -> list[Symptoms]:
    """One workload's questions come together, so that each column is read once."""
    wanted = [_signal_of(question, signals) for question in questions]
    waits = {s.endpoint: _waits(s, signals, traffic) for s in signals.timed if any(s is w for w in wanted)}
    sides = [_sides(q, waits[s.endpoint], traffic) for q, s in zip(questions, wanted, strict=True)]
    groups = [group for both in sides for side in both for group in (side.tail_requests, side.sample)]
    picked = pick(traffic, groups)
    return [
        _symptoms(question, both, picked[4 * place : 4 * place + 4], traffic, watch)
        for place, (question, both) in enumerate(zip(questions, sides, strict=True))
    ]


def _signal_of(question: Question, signals: Signals) -> Signal:
    """A rise in failures is looked for in the wait in which most of them happened."""
    named = [signal for signal in signals.timed if signal.endpoint == question.endpoint]
    return max(
        named or signals.timed,
        key=lambda signal: sum(np.isinf(signal.ms[cut]).sum() for cut in cuts(signal.at_s, question.fault)),
    )


def _waits(signal: Signal, signals: Signals, traffic: Traffic) -> _Waits:
    of_gaps = signal.endpoint == "max_gap" and len(signal.at_s) == len(signals.gap_due_s)
    due_s = signals.gap_due_s if of_gaps else signal.at_s
    failed = np.flatnonzero(np.isinf(signal.ms))
    if not len(failed):
        return _Waits(signal, signal.ms, due_s)
    few = replace(traffic, rows=traffic.rows[_requests_at(due_s[failed], traffic)])
    ended_s = due_s[failed] + np.nan_to_num(few.column("latency_ms")) / 1000
    ms = signal.ms.copy()
    ms[failed] = 1000 * np.maximum(ended_s - signal.at_s[failed], 0)
    return _Waits(signal, ms, due_s)


def _requests_at(due_s: Floats, traffic: Traffic) -> Indices:
    """Of requests that were due at one instant, as a batch's are, each place in `due_s` takes the next."""
    first, past = (np.searchsorted(traffic.due_s, due_s, side) for side in ("left", "right"))
    turn = np.arange(len(due_s)) % np.maximum(past - first, 1)
    places: Indices = np.minimum(first + turn, len(traffic.rows) - 1)
    return places


def _sides(question: Question, waits: _Waits, traffic: Traffic) -> tuple[_Side, _Side]:
    percentile = question.percentile or 99.0
    parts = sub_windows(waits.signal) if question.by_sub_windows else 1
    control, fault, least = question.control, question.fault, _LEAST_TAIL
    if parts > 1 and fault:
        fault, least = [part for span in fault for part in divide(span, parts)], 1
        step_s = max(_usual_length_s(fault), sum(span.length_s for span in control) / _MOST_PARTS, 1e-3)
        control = [part for span in control for part in divide(span, max(1, round(span.length_s / step_s)))]
    usual, worst = (_slowest(waits, spans, percentile, least) for spans in (control, fault))
    usual_ms = _median(waits.ms[usual])
    due = places_in(cuts(waits.signal.at_s, question.fault))
    failed = due[np.isinf(waits.signal.ms[due])]
    only_by_failures = (
        len(failed) > len(due) * (1 - percentile / 100)
        and _median(waits.ms[worst]) < (1 + CLEAR_BELOW) * usual_ms
    )
    if question.endpoint == "failed" or only_by_failures:
        worst = failed
    elif (harmed := waits.ms[worst] > (1 + MATERIAL_EFFECT) * usual_ms).any():
        # Where a fault strikes only now and then, the tail of a spared window says nothing about it.
        worst = worst[harmed]
    return _side(waits, usual, question.control, traffic), _side(waits, worst, question.fault, traffic)


def _usual_length_s(spans: Sequence[Span]) -> float:
    return _median(np.array([span.length_s for span in spans]))


def _slowest(waits: _Waits, spans: Sequence[Span], percentile: float, least: int) -> Indices:
    """Of each span, the requests of which the percentile is the median."""
    share = 2 * (1 - percentile / 100)
    each = [
        cut.start + largest(waits.ms[cut], max(least, round(share * (cut.stop - cut.start))))
        for cut in cuts(waits.signal.at_s, spans)
    ]
    return np.concatenate([np.empty(0, np.intp), *each])


def _side(waits: _Waits, slowest: Indices, spans: Sequence[Span], traffic: Traffic) -> _Side:
    """The tail is the middle half of `slowest`, so that no stray hiccup speaks for the fault."""
    ordered = slowest[np.argsort(waits.ms[slowest], kind="stable")]
    middle = ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4]
    tail = middle[:: 1 + len(middle) // _MOST_TAIL]
    return _Side(
        waits=waits,
        spans=spans,
        tail=tail,
        tail_per_s=len(slowest) / max(sum(span.length_s for span in spans), 1e-3),
        tail_requests=_requests_behind(tail, waits, traffic),
        sample=places_in(cuts(traffic.due_s, spans), _MOST_SAMPLED),
    )


def _requests_behind(tail: Indices, waits: _Waits, traffic: Traffic) -> Indices:
    due_s = waits.due_s[tail]
    first = np.searchsorted(traffic.due_s, due_s)
    if waits.signal.endpoint != "max_gap":
        # Requests that were due at one instant are in the same order in both.
        first += tail - np.searchsorted(waits.due_s, due_s)
    places: Indices = np.minimum(first, len(traffic.rows) - 1)
    return places


def _symptoms(
    question: Question, sides: tuple[_Side, _Side], picked: Sequence[Picked], traffic: Traffic, watch: Watch
) -> Symptoms:
    (control, fault), tails, samples = sides, picked[::2], picked[1::2]
    wait = fault.waits.signal.endpoint
    assert wait != "failed"
    time = Change(_mean(control.ms), _mean(fault.ms))
    # A stream's gaps are mended by the server, and our sockets know their own resends better than their node.
    far_end_only = wait == "max_gap" or not math.isnan(_mean(tails[1].retransmits))
    rtt, rtt_of_uploads = _round_trip(tails[1], *samples)
    failed = _change([_failed_share(traffic, side.spans) for side in sides])
    refusing = [
        np.isin(each.status[lost], _REFUSALS).sum() / max(1, lost.sum())
        for each, lost in zip(samples, (_failed(traffic, side.sample) for side in sides), strict=True)
    ]
    found = Symptoms(
        wait=wait,
        time=time,
        tail_per_s=fault.tail_per_s,
        span_s=_usual_length_s(question.fault),
        stages=len(traffic.info.stages) or 1,
        relayed=traffic.info.relayed,
        rtt=rtt,
        rtt_of_uploads=rtt_of_uploads,
        retransmits=_change([_mean(each.retransmits, known=0) for each in samples]),
        handshake=_change([_median(each.connect_ms) for each in samples]),
        failed=failed,
        refused=Change(failed.control * refusing[0], failed.fault * refusing[1]),
        series=watch.series(question.control, question.fault, (control.waiting, fault.waiting), far_end_only),
        detour=watch.detour(question.control, question.fault),
    )
    if wait == "max_gap":
        # A request's phases, its server time and its socket's resends all end before its first gap begins.
        return found
    return replace(
        found,
        send_lag=_change([_mean(each.lag_ms) for each in tails]),
        transfer=_change([_transfer_ms(each, traffic.info.streams) for each in tails]),
        first_byte=_change([_mean(each.wait_ms) for each in tails]),
        server=_change([_mean(each.server_ms) for each in tails]),
        fastest_nearby=_change([_fastest_nearby_ms(side) for side in sides]),
        resent=_change([_mean(np.sign(each.retransmits)) for each in tails]),
        timed_out=_change([_mean(_took_a_timer(each, time.control)) for each in tails]),
        probe_wait=_change([_mean(_probe_wait_ms(*each)) for each in zip(tails, samples, strict=True)]),
        large_alone_stall=_large_alone_stall(
            tails[1], samples[1], _failed(traffic, fault.sample), time.control
        ),
    )


def _failed_share(traffic: Traffic, spans: Sequence[Span]) -> float:
    """Of every request, not of a sample, so that it agrees with the attribution's."""
    own = cuts(traffic.due_s, spans)
    due = sum(cut.stop - cut.start for cut in own)
    return sum(int(_failed(traffic, cut).sum()) for cut in own) / due if due else math.nan


def _failed(traffic: Traffic, places: Indices | slice) -> Flags:
    """A request that was never sent is our failure, and says nothing about the service."""
    return traffic.sent[places] & ~traffic.ok[places]


def _round_trip(tail: Picked, control: Picked, fault: Picked) -> tuple[Change, bool]:
    """A socket's smoothed figure takes dozens of samples to follow a step, and a quiet workload gives it few.

    So an upload that was short and lost nothing stands in for it, where that shows far more.
    """
    smoothed = Change(_median(control.rtt_ms), float(np.fmax(_median(tail.rtt_ms), _median(fault.rtt_ms))))
    clean = [
        each.upload_ms[_went_cleanly(each) & ~(each.bytes_sent > _BUFFERED_BYTES)]
        for each in (control, fault)
    ]
    uploads = _change([_median(each) for each in clean])
    if uploads.known and (not smoothed.known or uploads.rise > max(3 * smoothed.gain, 2)):
        return uploads, True
    return smoothed, False


def _went_cleanly(requests: Picked) -> Flags:
    """An upload that was never acknowledged has a time too, but is no round trip."""
    clean: Flags = (requests.retransmits == 0) & ~np.isnan(requests.upload_ms) & ~np.isnan(requests.wait_ms)
    return clean


def _transfer_ms(tail: Picked, streams: bool) -> float:
    if np.isnan(tail.upload_ms).all():
        return math.nan
    phases = [tail.connect_ms, tail.upload_ms] + ([] if streams else [tail.receive_ms])
    return float(np.nansum(phases, axis=0).mean())


def _fastest_nearby_ms(side: _Side) -> float:
    """Within the request's own span; of its two sides the slower, since the fault may begin or end there."""
    ms, own = side.waits.ms, cuts(side.waits.signal.at_s, side.spans)
    starts = [cut.start for cut in own]
    around = []
    for at in side.tail.tolist():
        cut = own[bisect_right(starts, at) - 1]
        first, past = max(cut.start, at - _NEIGHBOURS), min(cut.stop, at + _NEIGHBOURS + 1)
        halves = [half for half in (ms[first : at + 1], ms[at:past]) if len(half) > _NEIGHBOURS]
        around.append(max(half.min() for half in halves or [ms[first : max(past, at + 1)]]))
    return _median(np.array(around, dtype=float))


def _took_a_timer(requests: Picked, usual_ms: float) -> Floats:
    """1 or 0. Kernels before 6.7 count no timeouts: there it is a resend on a request slow enough for one."""
    inferred = np.sign(requests.retransmits) * (requests.latency_ms > usual_ms + SHORTEST_TIMER_MS)
    return np.where(np.isnan(requests.retransmit_timeouts), inferred, np.sign(requests.retransmit_timeouts))


def _probe_wait_ms(tail: Picked, sample: Picked) -> Floats:
    """A lost last segment is resent by the loss probe's timer, which the kernel counts as no timeout.

    It shows as a resent upload that took a timer longer than clean ones, and too long for a fast retransmit.
    """
    clean_ms = sample.upload_ms[_went_cleanly(sample)]
    if not len(clean_ms):
        return np.empty(0)
    stall_ms = tail.upload_ms - np.quantile(clean_ms, 0.9)
    least_ms = np.fmax(SHORTEST_TIMER_MS, 3 * np.fmax(tail.rtt_ms, _median(sample.rtt_ms)))
    probed = (tail.retransmits > 0) & (tail.retransmit_timeouts == 0) & (stall_ms > least_ms)
    return np.where(probed, stall_ms, 0)


def _large_alone_stall(tail: Picked, sample: Picked, failed: Flags, usual_ms: float) -> bool:
    """An outage or heavy loss stops handshakes too, and light loss lets many large requests through."""
    sizes = tail.bytes_sent[tail.bytes_sent > _ALWAYS_FITS_BYTES]
    if not len(sizes) or np.isnan(tail.upload_ms).all():
        return False
    opening = ~np.isnan(sample.connect_ms) | (failed & np.isnan(sample.upload_ms))
    prompt = (sample.connect_ms < usual_ms + SHORTEST_TIMER_MS) & ~np.isnan(sample.upload_ms)
    large = prompt & (sample.bytes_sent >= sizes.min())
    stalled = large & (_took_a_timer(sample, usual_ms) > 0)
    return bool(
        large.sum() >= 10 and prompt.sum() >= 0.95 * opening.sum() and stalled.sum() >= 0.8 * large.sum()
    )


def _change(values: Sequence[float]) -> Change:
    return Change(values[0], values[1])


def _mean(values: Floats, known: float = 0.5) -> float:
    """NaN unless at least the share `known` of them were recorded."""
    recorded = values[~np.isnan(values)]
    return float(recorded.mean()) if len(recorded) and len(recorded) >= known * len(values) else math.nan


def _median(values: Floats) -> float:
    recorded = values[~np.isnan(values)]
    return float(np.median(recorded)) if len(recorded) else math.nan
