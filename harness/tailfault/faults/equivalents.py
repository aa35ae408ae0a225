"""A change as the `tc`, `ip` or `nft` line that would do the same. The agent runs none of them."""

import shlex
from collections.abc import Mapping
from dataclasses import replace

from tailfault.agent import changes
from tailfault.agent.changes import Change, Impair, PortChange, Queue, Selector
from tailfault.agent.network import REROUTE_METRIC
from tailfault.faults.discipline_lines import discipline_lines
from tailfault.faults.fault import bit_rate, percent, seconds
from tailfault.faults.traffic_lines import device_of, traffic_lines
from tailfault.workloads.secrets import command_without_secrets


def equivalent(change: Change, ports: Mapping[str, int] | None = None) -> str:
    """`ports` has the server's port for each workload whose URL gives one. The rest are left blank."""
    if ports and isinstance(change, changes.Discipline | changes.Throttle):
        change = replace(change, scope=tuple(_by_port(each, ports) for each in change.scope))
    match change:
        case changes.Discipline():
            return "\n".join(discipline_lines(change))
        case Queue(for_discipline=True):
            return f"# {change.port} is held to {bit_rate(change.bits_per_s)}, so that the queue forms there"
        case changes.Throttle() | changes.Divert() | changes.SegmentLimit() | changes.Sysctl():
            return "\n".join(traffic_lines(change))
        case PortChange():
            command, remarks = _at_port(change)
            only = [f"only {' or '.join(map(str, change.scope))}"] if change.scope else []
            return f"{command}  # {'; '.join(remarks + only)}" if remarks or only else command
        case changes.ForgetPathMtu():
            return "ip route flush cache  # at the end"
        case changes.Flood():
            how = f"-C {change.congestion_control}" if change.protocol == "tcp" else "-u"
            rate = f" -b {change.bits_per_s / change.flows:.0f}" if change.bits_per_s else ""
            return f"iperf3 -c {shlex.quote(change.to)} -P {change.flows} {how}{rate}"
        case changes.Spin():
            return f"stress-ng --cpu {change.workers or 0} --cpu-load {100 * change.duty:g}"
        case changes.Command():
            start, stop = (
                shlex.join(command_without_secrets(words)) for words in (change.start, change.stop)
            )
            return start + (f"  # and at the end: {stop}" if stop else "")
    raise TypeError(change)


def _by_port(selector: Selector, ports: Mapping[str, int]) -> Selector:
    port = ports.get(selector.workload or "")
    return Selector(port=port) if port else selector


def _at_port(change: PortChange) -> tuple[str, list[str]]:
    device = device_of(change.port)
    hook = "prerouting iif" if change.port.ingress else "postrouting oif"
    rule = f"nft add rule inet tailfault {hook} {device}"
    lane = [
        f"{device}'s {'incoming' if change.port.ingress else 'outgoing'} packets are sent through the ifb"
    ]
    match change:
        case Impair() if change.pause_s:
            stalls = f"held for {seconds(change.pause_s)} every {seconds(change.pause_period_s)}"
            return f"{rule} queue", [stalls]
        case Impair():
            return f"tc qdisc replace dev ifb root netem {_netem(change)}", lane
        case Queue():
            tbf = f"root tbf rate {_tc_rate(change.bits_per_s)} limit {change.limit_bytes}"
            if change.in_place:
                return f"tc qdisc change dev {device} {tbf}", _filler(change)
            return f"tc qdisc replace dev ifb {tbf}", lane + _filler(change)
        case changes.Drop():
            return f"{rule} drop", []
        case changes.SizeLimit():
            return f"{rule} meta length gt {change.mtu} drop", ["answered by ICMP"] if change.icmp else []
        case changes.Mtu():
            muted = [] if change.icmp else ['"fragmentation needed" is dropped']
            return f"ip link set dev {device} mtu {change.mtu}", muted
        case changes.LinkDown():
            return f"ip link set dev {device} down", []
        case changes.Reroute():
            routes = (
                f"ip route add {each} via {change.gateway} metric {REROUTE_METRIC}"
                for each in change.destinations
            )
            return "; ".join(routes), []
    return f"{rule} counter", []


def _netem(change: Impair) -> str:
    words = [f"delay {seconds(change.delay_s)}"] if change.delay_s else []
    if change.jitter_s:
        words.append(f"{seconds(change.jitter_s)} rate 34gbit")
    if change.loss_burst:
        words.append(f"loss gemodel {' '.join(map(percent, change.gilbert()))}")
    elif change.loss:
        words.append(f"loss {percent(change.loss)}")
    if change.reorder:
        words.append(f"reorder {percent(1 - change.reorder)}")
    shares = {"duplicate": change.duplicate, "corrupt": change.corrupt}
    return " ".join(words + [f"{name} {percent(share)}" for name, share in shares.items() if share])


def _filler(change: Queue) -> list[str]:
    if change.burst_ratio:
        return [f"filler arrives in bursts of {bit_rate(change.burst_ratio * change.bits_per_s)}"]
    return [f"filler keeps {change.standing_bytes} bytes waiting"] if change.standing_bytes else []


def _tc_rate(bits_per_s: float) -> str:
    return bit_rate(bits_per_s).removesuffix("/s").lower()
