"""What requests' own phases and TCP figures show of the network."""

import math

import numpy as np

from tailfault.analysis.diagnosis.picked import Picked
from tailfault.analysis.diagnosis.symptoms import (
    HELD_ACK_MS,
    MOST_ROUND_TRIPS,
    SHORTEST_TIMER_MS,
    Change,
    RoundTripOf,
)
from tailfault.analysis.stats.arrays import Flags, Floats
from tailfault.analysis.stats.percentiles import median_of_known

_SLIGHT_MS = 2
BUFFERED_BYTES = 65_536
"""The upload of more than this may wait for the server to read it."""


def round_trip(tail: Picked, control: Picked, fault: Picked, handshake: Change) -> tuple[Change, RoundTripOf]:
    """A socket's smoothed figure takes dozens of samples to follow a step, and a quiet workload gives it few.

    So an upload that was short and lost nothing stands in for it, where that shows far more.
    """
    under_fault_ms = float(np.fmax(median_of_known(tail.rtt_ms), median_of_known(fault.rtt_ms)))
    smoothed = Change(median_of_known(control.rtt_ms), under_fault_ms)
    uploads = Change(_short_upload_ms(control), _short_upload_ms(fault))
    if not smoothed.known and _only_handshakes_show_it(handshake, uploads):
        return handshake, "handshakes"
    if uploads.known and (not smoothed.known or uploads.rise > max(3 * smoothed.gain, _SLIGHT_MS)):
        return uploads, "uploads"
    return smoothed, "sockets"


def _short_upload_ms(requests: Picked) -> float:
    short = ~(requests.bytes_sent > BUFFERED_BYTES)
    return median_of_known(requests.upload_ms[_went_cleanly(requests) & short])


def _only_handshakes_show_it(handshake: Change, uploads: Change) -> bool:
    """An upload's time leaves out as much as a server may hold an ACK back, and so hides a short delay.

    A pipeline's new connections may just be to farther stages than before, so a handshake must outlast
    any that the usual round trips of all its stages could make.
    """
    hidden = _SLIGHT_MS < handshake.gain - uploads.gain <= HELD_ACK_MS
    return hidden and handshake.leapt() and handshake.fault > MOST_ROUND_TRIPS * uploads.control


def _went_cleanly(requests: Picked) -> Flags:
    """An upload that was never acknowledged has a time too, but is no round trip."""
    clean: Flags = (requests.retransmits == 0) & ~np.isnan(requests.upload_ms) & ~np.isnan(requests.wait_ms)
    return clean


def transfer_ms(tail: Picked, streams: bool) -> float:
    if np.isnan(tail.upload_ms).all() and not never_connected(tail).any():
        return math.nan
    phases = [tail.connect_ms, tail.upload_ms] + ([] if streams else [tail.receive_ms])
    return float(np.nansum(phases, axis=0).mean())


def took_a_timer(requests: Picked, usual_ms: float) -> Floats:
    """1 or 0. Kernels before 6.7 count no timeouts: there it is a resend on a request slow enough for one."""
    inferred = np.sign(requests.retransmits) * (requests.latency_ms > usual_ms + SHORTEST_TIMER_MS)
    counted = np.where(
        np.isnan(requests.retransmit_timeouts), inferred, np.sign(requests.retransmit_timeouts)
    )
    return np.where(never_connected(requests), 1, counted)


def never_connected(requests: Picked) -> Flags:
    """TCP's own handshake went unanswered. A stall in TLS has a round trip, and may be the server's."""
    unanswered = np.isnan(requests.rtt_ms) & ~np.isnan(requests.retransmits)
    flags: Flags = unanswered & (requests.bytes_sent == 0) & (requests.connect_ms > SHORTEST_TIMER_MS)
    return flags


def probe_wait_ms(tail: Picked, sample: Picked) -> Floats:
    """A lost last segment is resent by the loss probe's timer, which the kernel counts as no timeout.

    It shows as a resent upload that took a timer longer than clean ones, and too long for a fast retransmit.
    """
    clean_ms = sample.upload_ms[_went_cleanly(sample)]
    if not len(clean_ms):
        return np.empty(0)
    stall_ms = tail.upload_ms - np.quantile(clean_ms, 0.9)
    least_ms = np.fmax(SHORTEST_TIMER_MS, 3 * np.fmax(tail.rtt_ms, median_of_known(sample.rtt_ms)))
    probed = (tail.retransmits > 0) & (tail.retransmit_timeouts == 0) & (stall_ms > least_ms)
    return np.where(probed, stall_ms, 0)
