"""The numbers behind a diagnosis as a table, and the place that they point to."""

from tailfault.analysis.diagnosis.account import Account
from tailfault.analysis.diagnosis.symptoms import Change, Symptoms
from tailfault.analysis.explanations import Clue, Mechanism
from tailfault.series import MEANINGS

_LOSS: tuple[Mechanism, ...] = ("black_hole", "retransmit_timeouts")
_DELAY: tuple[Mechanism, ...] = ("queueing", "longer_path")
_SERVER: tuple[Mechanism, ...] = ("server_backlog",)
_BEARS_ON: dict[str, tuple[Mechanism, ...]] = {
    "queue_ms": ("queueing",),
    "link_use": ("queueing", "retransmit_timeouts"),
    "ecn_marks": ("queueing",),
    "pause_frames": ("queueing",),
    "drops": (*_LOSS, "queueing"),
    "link_up": ("retransmit_timeouts", "longer_path"),
    "tcp_retransmits": _LOSS,
    "tcp_timeouts": _LOSS,
    "resent_full_size": _LOSS,
    "resent_small": ("retransmit_timeouts",),
    "too_big": ("black_hole",),
    "icmp_unreachable": _LOSS,
    "server_waiting": _SERVER,
    "kv_cache_use": _SERVER,
    "cpu_throttled_ms": _SERVER,
}
_RULE_OUT = ("queue_ms", "drops", "tcp_retransmits", "server_waiting")
"""Series that are worth showing even when they stood still."""
_TRIPS = {
    "sockets": "round trip",
    "uploads": "until a request was acknowledged",
    "handshakes": "opening a connection",
}
_SLIGHT = {"ms": 1.0, "share": 0.01, "/request": 0.01}


def clues(seen: Symptoms, account: Account) -> list[Clue]:
    """Those that moved, then those that did not."""
    shown = (account.mechanism, *account.also)
    found: list[Clue] = []

    def add(
        what: str, unit: str, change: Change, bears_on: tuple[Mechanism, ...], always: bool = True
    ) -> None:
        moved = change.rise > max(_SLIGHT.get(unit, 0.5), change.control / 4)
        if what == MEANINGS["link_up"].label:
            moved = seen.link_went_down
        if change.known and (moved or always):
            clue = Clue(
                what=what,
                where=change.where if moved else None,
                unit=unit,
                control=change.control,
                fault=change.fault,
                supports=next((each for each in shown if moved and each in bears_on), None),
                moved=moved,
            )
            found.append(clue)

    add("the server's own time", "ms", seen.server, _SERVER)
    add(_TRIPS[seen.rtt_of], "ms", seen.rtt, _DELAY)
    add("the fastest requests nearby", "ms", seen.fastest_nearby, (*_DELAY, *_SERVER), always=False)
    add("connecting and transfer", "ms", seen.transfer, (*_DELAY, *_LOSS))
    add("wait for the first byte", "ms", seen.first_byte, _SERVER)
    add("our own send lag", "ms", seen.send_lag, (), always=False)
    add("slow requests that waited for a retransmit timer", "share", seen.timed_out, _LOSS)
    add("wait for a loss probe to resend", "ms", seen.probe_wait, _LOSS, always=False)
    add("segments resent", "/request", seen.retransmits, _LOSS)
    add("requests refused with 429 or 503", "share", seen.refused, _SERVER, always=False)
    for series, bears_on in _BEARS_ON.items():
        add(MEANINGS[series].label, MEANINGS[series].unit, seen[series], bears_on, series in _RULE_OUT)
    if "longer_path" in shown:
        add("bytes sent", "bytes/s", seen.detour, ("longer_path",), always=False)
    return sorted(found, key=lambda clue: (clue.supports is None, not clue.moved))


def place(seen: Symptoms, mechanism: Mechanism) -> str | None:
    """The source whose readings showed the mechanism, if one did."""
    dropping = seen["drops"].where if seen["drops"].leapt(1) else None
    if mechanism == "queueing":
        return seen["queue_ms"].where
    if mechanism == "black_hole":
        return seen["too_big"].where if seen["too_big"].leapt() else dropping
    if mechanism == "retransmit_timeouts":
        return seen["link_up"].where if seen.link_went_down else dropping
    if mechanism == "longer_path":
        return seen.detour.where
    if mechanism == "server_backlog" and seen["server_waiting"].leapt(1):
        return seen["server_waiting"].where
    return None
