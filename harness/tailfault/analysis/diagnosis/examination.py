"""Measures the symptoms. It is given a workload's records and two sets of spans, and never a fault."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tailfault.analysis.arrays import Flags, Indices, Span, cuts
from tailfault.analysis.diagnosis.picked import Picked, pick
from tailfault.analysis.diagnosis.sockets import (
    large_alone_stall,
    probe_wait_ms,
    round_trip,
    took_a_timer,
    transfer_ms,
)
from tailfault.analysis.diagnosis.symptoms import Change, Symptoms
from tailfault.analysis.diagnosis.tails import (
    Question,
    Side,
    fastest_nearby_ms,
    sample_of,
    sides_of,
    signal_of,
    usual_length_s,
    waits_of,
)
from tailfault.analysis.diagnosis.watch import Watch
from tailfault.analysis.ledger import Ledger
from tailfault.analysis.percentiles import mean_of_known, median_of_known
from tailfault.analysis.traffic import Traffic

_REFUSALS = (429, 503)


def examine(
    traffic: Traffic, ledger: Ledger, watch: Watch, questions: Sequence[Question], opening: Span
) -> list[Symptoms]:
    """One workload's questions come together, so that each column is read once.

    Connections that are kept open leave no handshake in a control, so those of the `opening` count as usual.
    """
    wanted = [signal_of(question, ledger) for question in questions]
    distinct = {signal.endpoint: signal for signal in wanted}
    waits = {endpoint: waits_of(signal, traffic) for endpoint, signal in distinct.items()}
    sides = [
        sides_of(question, waits[signal.endpoint], traffic)
        for question, signal in zip(questions, wanted, strict=True)
    ]
    groups = [group for both in sides for side in both for group in (side.tail_requests, side.sample)]
    first, *picked = pick(traffic, [sample_of(traffic, [opening]), *groups])
    return [
        _symptoms(question, both, picked[4 * place : 4 * place + 4], first, traffic, watch)
        for place, (question, both) in enumerate(zip(questions, sides, strict=True))
    ]


def _symptoms(
    question: Question,
    sides: tuple[Side, Side],
    picked: Sequence[Picked],
    first: Picked,
    traffic: Traffic,
    watch: Watch,
) -> Symptoms:
    (control, fault), tails, samples = sides, picked[::2], picked[1::2]
    wait = fault.waits.signal.endpoint
    assert wait != "failed"
    time = Change(mean_of_known(control.ms), mean_of_known(fault.ms))
    # A stream's gaps are mended by the server, and our sockets know their own resends better than their node.
    far_end_only = wait in ("max_gap", "tpot") or not math.isnan(mean_of_known(tails[1].retransmits))
    usual_handshakes_ms = np.concatenate([first.connect_ms, samples[0].connect_ms])
    handshake = Change(median_of_known(usual_handshakes_ms), median_of_known(samples[1].connect_ms))
    rtt, rtt_of = round_trip(tails[1], samples[0], samples[1], handshake)
    failed = Change.of([_failed_share(traffic, side.spans) for side in sides])
    refusing = [
        np.isin(each.status[lost], _REFUSALS).sum() / max(1, lost.sum())
        for each, lost in zip(samples, (_failed(traffic, side.sample) for side in sides), strict=True)
    ]
    found = Symptoms(
        wait=wait,
        time=time,
        tail_per_s=fault.tail_per_s,
        span_s=usual_length_s(question.fault),
        stages=len(traffic.info.stages) or 1,
        relayed=traffic.info.relayed,
        rtt=rtt,
        rtt_of=rtt_of,
        retransmits=Change.of([mean_of_known(each.retransmits, least_share=0) for each in samples]),
        handshake=handshake,
        failed=failed,
        refused=Change(failed.control * refusing[0], failed.fault * refusing[1]),
        series=watch.series(question.control, question.fault, (control.waiting, fault.waiting), far_end_only),
        detour=watch.detour(question.control, question.fault),
    )
    if wait in ("max_gap", "tpot"):
        # A request's phases, its server time and its socket's resends all end before its first gap begins.
        return found
    return replace(
        found,
        send_lag=Change.of([mean_of_known(each.lag_ms) for each in tails]),
        transfer=Change.of([transfer_ms(each, traffic.info.streams) for each in tails]),
        first_byte=Change.of([mean_of_known(each.wait_ms) for each in tails]),
        server=Change.of([mean_of_known(each.server_ms) for each in tails]),
        fastest_nearby=Change.of([fastest_nearby_ms(side) for side in sides]),
        resent=Change.of([mean_of_known(np.sign(each.retransmits)) for each in tails]),
        timed_out=Change.of([mean_of_known(took_a_timer(each, time.control)) for each in tails]),
        probe_wait=Change.of(
            [mean_of_known(probe_wait_ms(*each)) for each in zip(tails, samples, strict=True)]
        ),
        large_alone_stall=large_alone_stall(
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
