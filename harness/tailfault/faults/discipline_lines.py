"""A queueing discipline as the lines that an operator would type on a router of their own.

There no shaper is in place, so the lines set the rate too. `<...>` stands for what only the live run knows.
"""

import ipaddress

from tailfault.agent.changes import Discipline, Selector
from tailfault.agent.qdiscs import burst_bytes
from tailfault.faults.traffic_lines import blank, device_of

_MTU = 1500
_PROTOCOLS = {"tcp": 6, "udp": 17}
_INFERENCE, _REST = "1:10", "1:20"


def discipline_lines(change: Discipline) -> list[str]:
    interface = device_of(change.port)
    device = "ifb0" if change.port.ingress else interface
    lines = _redirection(interface, device) if change.port.ingress else []
    if change.share:
        return lines + _classes(change, device) + _filters(change, device)
    rate = f"rate {_rate(change.bits_per_s)} {_burst(change.bits_per_s)}"
    if not change.target_s:
        limit = change.limit_bytes(change.bits_per_s / 8)
        return [*lines, f"tc qdisc replace dev {device} root tbf {rate} limit {limit}"]
    times = f"target {change.target_s * 1e3:g}ms interval {change.interval_s * 1e3:g}ms"
    return [
        *lines,
        f"tc qdisc replace dev {device} root handle 1: htb default 1",
        f"tc class add dev {device} parent 1: classid 1:1 htb {rate} quantum {_MTU + 14}",
        f"tc qdisc add dev {device} parent 1:1 fq_codel {times} {'ecn' if change.ecn else 'noecn'}",
    ]


def _redirection(interface: str, lane: str) -> list[str]:
    """Incoming packets have no queue of their own."""
    return [
        f"ip link add name {lane} up type ifb",
        f"tc qdisc add dev {interface} handle ffff: ingress",
        f"tc filter add dev {interface} parent ffff: protocol all u32 match u32 0 0"
        f" action mirred egress redirect dev {lane}",
    ]


def _classes(change: Discipline, device: str) -> list[str]:
    whole = change.bits_per_s

    def add(parent: str, name: str, share: float) -> str:
        return (
            f"tc class add dev {device} parent {parent} classid {name} htb rate {_rate(share * whole)}"
            f" ceil {_rate(whole)} {_burst(share * whole)} c{_burst(whole)} quantum {_MTU + 14}"
        )

    return [
        f"tc qdisc replace dev {device} root handle 1: htb default {_REST[2:]}",
        add("1:", "1:1", 1),
        add("1:1", _INFERENCE, change.share) + " prio 0",
        add("1:1", _REST, 1 - change.share) + " prio 1",
        f"tc qdisc add dev {device} parent {_INFERENCE} bfifo limit {change.limit_bytes(whole / 8)}",
    ]


def _filters(change: Discipline, device: str) -> list[str]:
    if change.dscp is None:
        matches = [match for selector in change.scope for match in _matches(selector)]
    else:
        field = f"{change.dscp << 2:#04x} 0xfc"
        matches = [(4, f"match ip dsfield {field}"), (6, f"match ip6 priority {field}")]
    protocols = {4: "protocol ip prio 1", 6: "protocol ipv6 prio 2"}
    lines = [
        f"tc filter add dev {device} parent 1: {protocols[version]} u32 {match} flowid {_INFERENCE}"
        for version, match in dict.fromkeys(matches)
    ]
    if change.mark:
        marked = " and ".join(map(str, change.scope))
        lines.append(f"# and have the senders mark {marked} with DSCP {change.dscp}")
    return lines


def _matches(selector: Selector) -> list[tuple[int, str]]:
    """To and from its port. An operator's class is for the service, whichever address it is at."""
    version = ipaddress.ip_network(selector.address, strict=False).version if selector.address else 4
    word = "ip" if version == 4 else "ip6"
    number = _PROTOCOLS.get(selector.protocol or "")
    protocol = f"match {word} protocol {number} 0xff " if number else ""
    port = selector.port or blank(f"port of {selector.workload}")
    return [(version, f"{protocol}match {word} {end} {port} 0xffff") for end in ("dport", "sport")]


def _rate(bits_per_s: float) -> str:
    kilobits = max(1, round(bits_per_s / 1e3))
    return f"{kilobits}kbit" if kilobits % 1000 else f"{kilobits // 1000}mbit"


def _burst(bits_per_s: float) -> str:
    return f"burst {burst_bytes(int(bits_per_s / 8), _MTU)}"
