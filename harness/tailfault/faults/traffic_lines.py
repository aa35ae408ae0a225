"""Remedies for bulk traffic and for a small MTU, as the lines that an operator would type.

`<...>` stands for what only the live run knows.
"""

import ipaddress
import re
import shlex
from collections.abc import Iterator

from tailfault.agent.changes import Divert, Port, SegmentLimit, Selector, Sysctl, Throttle
from tailfault.agent.qdiscs import burst_bytes
from tailfault.faults.fault import seconds

_MTU, _HEADER_BYTES = 1500, 40
_TABLE = 100


def traffic_lines(change: Throttle | Divert | SegmentLimit | Sysctl) -> list[str]:
    match change:
        case Throttle():
            return _throttle(change)
        case Divert():
            way = f"via {change.gateway} dev {device_of(change.port)} table {_TABLE}"
            return [f"ip route add {each} {way}" for each in change.destinations] + [
                f"ip rule add {side} {blank(each.sink)} {port} <bulk port> lookup {_TABLE}"
                for each in change.scope
                for side, port in (("to", "dport"), ("from", "sport"))
            ]
        case SegmentLimit():
            clamp = f"tcp flags syn tcp option maxseg size set {change.mss}"
            return [
                f"ip route change <route to the other end> mtu lock {change.mss + _HEADER_BYTES}",
                f"# which stands for this on a router between them: nft add rule inet filter forward {clamp}",
            ]
        case Sysctl():
            return [f"sysctl -w {change.name}={change.value}"]


def _throttle(change: Throttle) -> list[str]:
    hook = "ingress" if change.port.ingress else "egress"
    shape = f"rate {change.bits_per_s / 1e3:.0f}kbit burst {burst_bytes(int(change.bits_per_s / 8), _MTU)}"
    chain = f"{{ type filter hook {hook} device {device_of(change.port)} priority 0; }}"
    lines = [
        "ip link add name bulk0 up type ifb",
        f"tc qdisc add dev bulk0 root tbf {shape} limit {change.limit_bytes}",
        "nft add table netdev throttle",
        f"nft add chain netdev throttle {hook} {shlex.quote(chain)}",
    ]
    if change.on_trigger:
        lines.append("# on a breach" + (f", for {seconds(change.hold_s)}:" if change.hold_s else ":"))
    matches = dict.fromkeys(match for each in change.scope for match in _matches(each))
    return lines + [f"nft add rule netdev throttle {hook} {match} fwd to bulk0" for match in matches]


def _matches(selector: Selector) -> Iterator[str]:
    """To it, and from it."""
    node = selector.sink or selector.peer
    address = blank(node) if node else selector.address
    is_ipv6 = selector.address and ipaddress.ip_network(selector.address, strict=False).version == 6
    port = "<bulk port>" if selector.sink else selector.port
    if selector.workload:
        port = blank(f"port of {selector.workload}")
    protocol = selector.protocol or ("'{ tcp, udp }'" if port else None)
    for side in "ds":
        parts = (
            address and f"{'ip6' if is_ipv6 else 'ip'} {side}addr {address}",
            protocol and f"meta l4proto {protocol}",
            port and f"th {side}port {port}",
        )
        yield " ".join(str(part) for part in parts if part)


def blank(what: str | None) -> str:
    """Quoted if a user's name in it would act in a shell."""
    return f"<{what}>" if re.fullmatch(r"[\w ./-]+", str(what)) else shlex.quote(f"<{what}>")


def device_of(port: Port) -> str:
    """A name with a space stands for the interface that faces a peer."""
    return blank(port.interface) if " " in port.interface else shlex.quote(port.interface)
