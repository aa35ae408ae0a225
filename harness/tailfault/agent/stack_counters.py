"""The TCP, IP and ICMP counters of this process's own network namespace."""

from __future__ import annotations

import contextlib
from pathlib import Path

_SUMS = {
    "tcp_retransmits": ("TcpRetransSegs",),
    "tcp_timeouts": ("TcpExtTCPTimeouts",),
    "listen_overflows": ("TcpExtListenOverflows",),
    "fragments": ("IpFragCreates", "IpReasmReqds", "Ip6FragCreates", "Ip6ReasmReqds"),
    "too_big": ("IpFragFails", "Ip6FragFails"),
    # Only those received: one that was sent may have been filtered, which is what makes a black hole.
    "icmp_unreachable": ("IcmpInDestUnreachs", "Icmp6InDestUnreachs", "Icmp6InPktTooBigs"),
}
_WANTED = {name for names in _SUMS.values() for name in names}
_GROUPS = ("Ip", "Icmp", "Tcp", "TcpExt")


def stack_readings(folder: Path = Path("/proc/self/net")) -> dict[str, float]:
    counters: dict[str, str] = {}
    for file in ("snmp", "netstat"):
        lines = _read(folder / file).splitlines()
        for names, values in zip(lines[::2], lines[1::2]):
            group, _, names = names.partition(":")
            if group in _GROUPS:
                counters.update(zip((group + name for name in names.split()), values.split()[1:]))
    words = _read(folder / "snmp6").split()
    counters.update(zip(words[::2], words[1::2]))
    found = {name: int(counters[name]) for name in _WANTED & counters.keys()}
    return {
        series: sum(found.get(name, 0) for name in names)
        for series, names in _SUMS.items()
        if names[0] in found
    }


def _read(file: Path) -> str:
    with contextlib.suppress(FileNotFoundError):  # as snmp6 is, without IPv6
        return file.read_bytes().decode()
    return ""
