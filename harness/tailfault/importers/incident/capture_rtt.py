"""One round-trip series for a pair of hosts, from what was timed on either side of the capture point."""

import numpy as np

from tailfault.analysis.arrays import Floats
from tailfault.importers.incident.capture_bins import lowest_of_each
from tailfault.importers.incident.capture_paths import HostPair, Leg
from tailfault.importers.incident.evidence import Series

_UNROUTED = (64, 128, 255)
_AMPLE_SHARE, _NEAR_S = 0.15, 0.25
_MARGIN, _MARGIN_MS, _STEADY_MS = 1.1, 0.2, 2.0

_Readings = tuple[Floats, Floats]


def round_trips(pair: HostPair) -> tuple[Series | None, list[str]]:
    """It stands on the far leg's readings. The near leg's are added, and are next to nothing at a host."""
    legs = sorted((leg for leg in pair.legs if leg.prompt_ms or leg.loose_ms), key=_distance)
    if not legs:
        return None, ["No round trip could be timed: that takes TCP or ping, captured in both directions."]
    far, notes = legs[-1], []
    at_s, values = _trusted(far)
    if len(far.prompt_ms) < _AMPLE_SHARE * len(far.loose_ms):
        if loose := _steady(*far.loose_ms.readings()):
            at_s, values = loose
            notes.append(
                "Few packets called for an ACK at once, so round trips include delayed ACKs and the server's "
                "time, and a rise of up to 200 ms may be the server's. A ping log would tell."
            )
        else:
            notes.append(
                "Few packets called for an ACK at once, and the others' delays are too uneven to use, so "
                "a change in the round trip may be missed. A ping log would tell."
            )
    if not len(at_s):
        return None, notes
    if len(legs) > 1 and legs[0].prompt_ms:
        values = values + _at(at_s, *_trusted(legs[0]))
    if (width_s := max(far.prompt_ms.width_s, far.loose_ms.width_s)) > _NEAR_S:
        notes.append(f"The capture is long, so it has one round trip for every {width_s:g} s.")
    return Series("rtt_ms", at_s, values), notes


def _distance(leg: Leg) -> tuple[bool, float]:
    """A host whose packets passed a router is further than one whose packets did not."""
    typical_ms = leg.prompt_ms.readings()[1].mean() if leg.prompt_ms else leg.loose_ms.readings()[1].min()
    return leg.hop_limit not in _UNROUTED, float(typical_ms)


def _trusted(leg: Leg) -> _Readings:
    """The prompt readings, and each loose one that is as low as those on both sides of it."""
    at_s, values = leg.prompt_ms.readings()
    if not len(at_s):
        return at_s, values
    loose_s, loose_ms = leg.loose_ms.readings()
    after = np.searchsorted(at_s, loose_s)
    lower_ms = np.minimum(values[np.maximum(after - 1, 0)], values[np.minimum(after, len(at_s) - 1)])
    is_low = loose_ms <= lower_ms * _MARGIN + _MARGIN_MS
    at_s, values = np.append(at_s, loose_s[is_low]), np.append(values, loose_ms[is_low])
    order = np.argsort(at_s, kind="stable")
    return at_s[order], values[order]


def _steady(at_s: Floats, values: Floats) -> _Readings | None:
    """The finest lower envelope that does not jump about, if there is one."""
    for count in (1, 2, 4, 8):
        low_s, low_ms = lowest_of_each(count, at_s, values)
        if len(low_ms) < 2 or np.quantile(np.abs(np.diff(low_ms)), 0.8) <= _STEADY_MS + 0.1 * low_ms.min():
            return low_s, low_ms
    return None


def _at(times_s: Floats, at_s: Floats, values: Floats) -> Floats:
    """The nearest reading to each time, or the usual one where none is near."""
    nearest = np.searchsorted((at_s[1:] + at_s[:-1]) / 2, times_s)
    return np.where(np.abs(at_s[nearest] - times_s) <= _NEAR_S, values[nearest], np.median(values))
