"""A diagnosis in plain words: what the evidence shows, what it rules out, and what it lacks."""

from collections.abc import Callable, Iterator

from tailfault.analysis.diagnosis.account import (
    HELD_ACK_MS,
    LESSER_SHARE,
    Account,
    nodes_resent,
    nodes_timed_out,
)
from tailfault.analysis.diagnosis.symptoms import UNKNOWN, Change, Symptoms
from tailfault.analysis.explanations import Mechanism
from tailfault.analysis.wording import duration, figure, listed, percent

_WAITS = {"latency": "requests", "ttft": "first tokens", "tpot": "tokens", "max_gap": "gaps between tokens"}
_TRIPS = {
    "sockets": "the round trip",
    "uploads": "the time until a request was acknowledged",
    "handshakes": "the time to open a connection",
}
_DELAYS = {"queueing", "longer_path"}
_STILL_SHARE = 0.1
"""A time did not move if it rose by less than this share of what the fault added."""

_REMEDIES: dict[Mechanism, str] = {
    "queueing": "Keep that queue short: use active queue management (fq_codel or CAKE) or a smaller buffer, "
    "give this traffic its own class, or limit whatever fills the link.",
    "retransmit_timeouts": "Find and mend the loss. Where it is to be expected, hedge or retry early on "
    "another connection, and lower the route's rto_min: a timer turns a moment's loss into 200 ms or more.",
    "black_hole": "Make the MTU the same along the path, and let ICMP 'fragmentation needed' and 'packet too "
    "big' through. Until then, clamp TCP's MSS or turn on net.ipv4.tcp_mtu_probing.",
    "longer_path": "Budget for the longer path or shorten it, and spend fewer round trips on it: keep "
    "connections open, and make requests smaller.",
    "server_backlog": "Look at the server, not the network: add capacity, or bound its queue and shed load.",
    "unexplained": "Repeat the run with more evidence: an agent on every hop, a header capture, and the "
    "server's own time and metrics.",
}
_OVERFLOW_REMEDY = (
    "Keep other traffic from filling that queue: pace or limit it, give this traffic its own class, or use "
    "fair queueing (fq_codel or CAKE)."
)
_OUTAGE_REMEDY = (
    "Mend the link or fail over faster. Meanwhile hedge or retry early on another connection: TCP's timers "
    "double, so requests wait longer than the outage lasts."
)
_REFUSAL_REMEDY = (
    "Find what turned them away. If it was the server, add capacity or raise its limits. But a proxy also "
    "answers 503 when the network cuts it off from the server."
)


def remedy(seen: Symptoms, account: Account) -> str:
    if account.refusals:
        return _REFUSAL_REMEDY
    if account.mechanism == "retransmit_timeouts" and seen.link_went_down:
        return _OUTAGE_REMEDY
    if account.mechanism == "retransmit_timeouts" and seen.queue_overflowed:
        return _OVERFLOW_REMEDY
    return _REMEDIES[account.mechanism]


def explain(seen: Symptoms, account: Account) -> str:
    return " ".join(_sentences(seen, account))


def _sentences(seen: Symptoms, account: Account) -> Iterator[str]:
    if account.refusals:
        yield f"{percent(seen.refused.fault)} of requests were turned away with 429 or 503."
    if account.added_ms:
        slower = f"{duration(seen.time.fault)} instead of {duration(seen.time.control)}"
        yield f"The slowest {_WAITS[seen.wait]} took {slower}."
    if seen.failed.leapt(0.001) and not account.refusals:
        quickly = "" if account.added_ms else ", and no later than others are answered"
        yield f"{percent(seen.failed.fault)} of requests failed{quickly}."
    for mechanism in (account.mechanism, *account.also):
        if ms := account.parts_ms.get(mechanism):
            yield from _FINDINGS[mechanism](_part(ms, account), seen, account)
    spurious = seen.retransmits.leapt(0.05) and seen.timed_out.fault < 0.25
    if spurious and account.mechanism in _DELAYS and not {*account.also} - _DELAYS:
        rose = _rose(seen.retransmits, "a request")
        yield f"Retransmits {rose}, but few waited for a timer, as when a round trip grows suddenly."
    if account.server_awaited_upload:
        yield f"The server's own time rose {_from_to(seen.server)}, but that includes waiting for the upload."
    if account.own_lag_ms > LESSER_SHARE * account.added_ms:
        yield f"{_part(account.own_lag_ms, account)} was tailfault's own lag in sending."
    if still := _stood_still(seen, account):
        yield f"{still[0].upper()}{still[1:]}."
    if account.mechanism == "unexplained":
        yield from _unexplained(seen, account)


def _part(ms: float, account: Account) -> str:
    whole = f"the {duration(account.added_ms)} added"
    return f"All of {whole}" if ms >= 0.99 * account.added_ms else f"{duration(ms)} of {whole}"


def _from_to(change: Change) -> str:
    return f"from {duration(change.control, 2)} to {duration(change.fault, 2)}"


def _rose(change: Change, unit: str) -> str:
    if change.control > 0 and change.fault < 1000 * change.control:
        return f"rose {figure(change.fault / change.control, 2)}-fold"
    return f"rose from {'almost ' * (change.control > 0)}none to {figure(change.fault, 2)} {unit}"


def _queueing(part: str, seen: Symptoms, account: Account) -> Iterator[str]:
    queue = seen["queue_ms"]
    again = ", which a request can meet more than once" * (account.parts_ms["queueing"] > 1.3 * queue.rise)
    yield f"{part} was spent in the queue at {queue.where}: its wait rose {_from_to(queue)}{again}."


def _resends(seen: Symptoms) -> str:
    shown = []
    if seen.timed_out.gain:
        shown.append(f"{percent(seen.timed_out.fault)} of them waited for a retransmit timer")
    if seen.retransmits.leapt() and seen.resent.gain:
        shown.append(f"retransmits {_rose(seen.retransmits, 'a request')}")
    elif nodes_timed_out(seen):
        timers = seen["tcp_timeouts"]
        shown.append(f"retransmit timeouts on {timers.where} {_rose(timers, 'a second')}")
    elif nodes_resent(seen):
        resends = seen["tcp_retransmits"]
        shown.append(f"retransmits on {resends.where} {_rose(resends, 'a second')}")
    return listed(shown) or f"{percent(seen.resent.fault)} of them resent a segment"


def _outage(seen: Symptoms) -> str:
    link = seen["link_up"]
    down = duration(1000 * seen.span_s * (1 - link.fault), 2)
    return f"The link at {link.where} was down for about {down} in a typical window."


def _retransmit_timeouts(part: str, seen: Symptoms, account: Account) -> Iterator[str]:
    yield f"{part} was spent waiting for lost packets to be resent: {_resends(seen)}."
    drops = seen["drops"]
    if seen.link_went_down:
        yield _outage(seen)
    elif drops.leapt(1):
        full = f", on a link {percent(min(1, seen['link_use'].fault))} full" * seen.queue_overflowed
        yield f"The queue at {drops.where} dropped {figure(drops.fault, 2)} packets a second{full}."
    if seen.detour.known and "longer_path" not in (account.mechanism, *account.also):
        longer = f", where {_TRIPS[seen.rtt_of]} rose {_from_to(seen.rtt)}" * (seen.rtt.rise > 1)
        yield f"Traffic moved to {seen.detour.where}{longer}."


def _black_hole(part: str, seen: Symptoms, _: Account) -> Iterator[str]:
    yield f"{part} was spent resending packets too large for the path: {_resends(seen)}."
    if (too_big := seen["too_big"]).leapt():
        yield f"At {too_big.where}, {figure(too_big.fault, 2)} packets a second were too big to forward."
    if seen.large_alone_stall:
        yield "Small packets passed: new connections opened promptly, and then stalled on their request."


def _longer_path(part: str, seen: Symptoms, account: Account) -> Iterator[str]:
    again = ", and a request can take several" * (account.parts_ms["longer_path"] > 1.5 * seen.rtt.rise)
    yield f"{part} was spent on a longer path: {_TRIPS[seen.rtt_of]} rose {_from_to(seen.rtt)}{again}."
    if seen.fastest_nearby.known:
        yield f"The fastest requests slowed too, {_from_to(seen.fastest_nearby)}."
    if seen.rtt_of == "handshakes" and not seen.server.known:
        yield "Over TLS a busy server slows handshakes too: a Server-Timing header from each would tell."
    if seen.detour.known:
        yield f"Traffic moved to {seen.detour.where}."
    if seen["queue_ms"].known:
        yield "No watched queue accounts for it, but a standing one elsewhere would look the same."
    else:
        yield "No queue was watched, and a standing one would look the same: an agent on each hop would tell."


def _server_backlog(part: str, seen: Symptoms, account: Account) -> Iterator[str]:
    if not account.server_by_exclusion:
        yield f"{part} was spent in the server: by its own account, its time rose {_from_to(seen.server)}."
    else:
        beyond = ", or on the way to it beyond the relay" * seen.relayed
        yield f"{part} was spent in the server{beyond}, since nothing in the network accounts for it."
        if _STILL_SHARE * account.added_ms < seen.rtt.gain <= HELD_ACK_MS and seen.rtt_of == "sockets":
            yield f"The round trip rose only {_from_to(seen.rtt)}, as when a server holds back its ACKs."
        if not seen["tcp_retransmits"].known:
            yield "Lost answers would look the same: an agent on the server's node would tell."
        if seen.wait != "max_gap":
            yield "These requests have no time of the server's own; a Server-Timing header would confirm it."
    if (waiting := seen["server_waiting"]).leapt(1):
        yield f"Its queue grew from {figure(waiting.control, 2)} to {figure(waiting.fault, 2)} requests."


_FINDINGS: dict[Mechanism, Callable[[str, Symptoms, Account], Iterator[str]]] = {
    "queueing": _queueing,
    "retransmit_timeouts": _retransmit_timeouts,
    "black_hole": _black_hole,
    "longer_path": _longer_path,
    "server_backlog": _server_backlog,
}


def _stood_still(seen: Symptoms, account: Account) -> str:
    slight_ms = min(_STILL_SHARE * account.added_ms, 5.0)
    times = {"the server's own time": seen.server}
    if not _DELAYS & {account.mechanism, *account.also}:
        times["the round trip"] = seen.rtt if seen.rtt_of == "sockets" else UNKNOWN
        times["the watched queues"] = seen["queue_ms"]
    still = [name for name, change in times.items() if abs(change.rise) < slight_ms]
    resends = [each for each in (seen.retransmits, seen["tcp_retransmits"]) if each.known]
    if resends and not (seen.retransmits.leapt(0.01) or seen.resent.gain or nodes_resent(seen)):
        still.append("retransmits")
    return f"{listed(still)} barely moved" if still else ""


def _unexplained(seen: Symptoms, account: Account) -> Iterator[str]:
    if seen.link_went_down:
        yield _outage(seen)
    if account.path_or_server:
        yield (
            f"The round trip rose {_from_to(seen.rtt)}. A longer path does that, but so does a slower "
            "server, whose ACKs wait for its answers."
        )
    elif seen.rtt.gain > _STILL_SHARE * account.added_ms > 0 and not _DELAYS & {*account.parts_ms}:
        yield (
            f"{_TRIPS[seen.rtt_of].capitalize()} rose {_from_to(seen.rtt)}, but not for every request, "
            "as with jitter, pauses, or a brief queue that no agent saw."
        )
    elif seen.relayed and seen.server.known and seen.first_byte.gain > account.added_ms / 2:
        yield "The time went on waiting for the answer, perhaps beyond the relay, where nothing is watched."
    lacking = {
        "each request's TCP figures": not seen.rtt.known,
        "the server's own time (a Server-Timing header)": not seen.server.known and seen.wait != "max_gap",
        "agents' readings of the queues on the path": not seen["queue_ms"].known,
        "the TCP counters of the server's node": not seen["tcp_retransmits"].known,
    }
    if wanted := [what for what, lacks in lacking.items() if lacks]:
        yield f"The evidence does not say why. What could settle it: {listed(wanted)}."
    else:
        yield "The evidence does not say why. A header capture could settle it."
