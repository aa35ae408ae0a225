"""Pairs the link messages of `ip monitor`, syslog, the journal or dmesg into outages."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tailfault.errors import BadInput
from tailfault.features.incident.evidence import FileEvidence, Hints, PathEvent
from tailfault.inputs.files import InputFile, require_within
from tailfault.inputs.log_lines import Stamp, Stamps, after_stamp, numbered_lines
from tailfault.wording import counted, duration, listed

_NAME = r"(?P<name>[A-Za-z][\w./:-]{0,60}?)"
_WORD = rf"(?<![^\s(\]]){_NAME}"
_MONITOR = re.compile(
    r"(?:^|[\s\]])(?P<deleted>Deleted )?\d{1,9}: (?P<name>[\w.-]{1,60})(?:@\S{1,60})?: "
    r"<(?P<flags>[A-Z0-9_,-]{0,200})>"
)
_MESSAGES = tuple(
    re.compile(pattern)
    for pattern in (
        # Cisco IOS and Arista. Arista puts the port's description in brackets.
        rf"(?:UPDOWN|CHANGED): (?:Line protocol on )?Interface {_NAME}(?: \(.{{0,200}}\))?, "
        r"changed state to (?:administratively )?(?P<state>down|up)",
        rf"%ETHPORT-\d-IF_(?P<state>DOWN|UP)\w{{0,40}}: Interface {_NAME} is ",
        rf"SNMP_TRAP_LINK_(?P<state>DOWN|UP)\b.{{0,300}}?(?:ifName |interface-name=\"){_NAME}(?:[\s\",]|$)",
        # NetworkManager.
        rf"\({_NAME}\): (?:carrier: )?link (?P<state>disconnected|connected)",
        rf"\({_NAME}\): state change: \w{{1,20}} -> (?P<state>unavailable) \(reason 'carrier-changed'",
        # systemd-networkd and dhcpcd.
        rf"{_WORD}: (?P<state>Lost carrier|Gained carrier|carrier lost|carrier acquired)",
        rf"ADDRCONF\(NETDEV_CHANGE\): {_NAME}: link becomes (?P<state>ready)",
        # Drivers.
        rf"{_WORD}(?:: | (?=NIC))(?:NIC )?(?:(?:Copper|SerDes) )?[Ll]ink (?:is )?(?P<state>(?i:down|up))\b",
    )
)
_UP = ("up", "connected", "gained carrier", "carrier acquired", "ready")
_NO_INTERFACE = re.compile(r"ata\d.*|kernel|pciehp|Slot.*|.*\.[A-Za-z].*")
"""A disk, a slot or a host can have a link too."""

MAX_MESSAGES = 100_000
_SYSLOG = re.compile(r" \S{1,255} (?:[^\s:]{1,100}: |\S{1,48} (?:\d{1,9}|-) \S{1,32} [-\[])")
_DMESG = re.compile(r"\[ {0,9}\d{1,9}\.\d{6}\] ")
_HOST = re.compile(r" ([\w.:-]{0,254}\w) (?!NIC|[\da-f]{4}:)")
_ADDRESS = re.compile(r"(?i)[\da-f]{12}|\d{1,3}(?:[.-]\d{1,3}){3}")
_MOST_NAMED = 8


class LinkChange(NamedTuple):
    interface: str
    up: bool


def _change_in(text: str) -> LinkChange | None:
    if ": <" in text and (found := _MONITOR.search(text)):
        flags = found["flags"].split(",")
        return LinkChange(
            found["name"], "LOWER_UP" in flags and "NO-CARRIER" not in flags and not found["deleted"]
        )
    lower = text.lower()
    if "link" in lower or "carrier" in lower or "interface " in lower:
        for message in _MESSAGES:
            if (found := message.search(text)) and not _NO_INTERFACE.fullmatch(found["name"]):
                return LinkChange(found["name"], found["state"].lower() in _UP)
    return None


class _Message(NamedTuple):
    at_s: float
    up: bool


@dataclass
class _Log:
    by_link: dict[tuple[str, str], list[_Message]] = field(default_factory=dict)
    """By host and interface."""
    others: dict[str, None] = field(default_factory=dict)
    """The interfaces that were not asked for."""
    times_s: list[float] = field(default_factory=list)
    whole_seconds: bool = False


def looks_like_link_log(top: Sequence[str]) -> bool:
    """A syslog's first link message may be far down, so the look of its lines is enough."""
    if any(_change_in(text) or (text.startswith("Timestamp: ") and text.endswith(" usec")) for text in top):
        return True
    logged = [_DMESG.match(text) or _SYSLOG.match(after_stamp(text) or "") for text in top]
    return sum(map(bool, logged)) > len(top) / 2


def read_link_log(file: InputFile, hints: Hints) -> FileEvidence:
    stamps = Stamps(file.path, hints.zone, hints.year)
    log = _read(file, stamps, hints.interface)
    if not log.by_link:
        raise BadInput(f"{file.path}: {_why_none(log, hints.interface)}")
    dated = stamps.basis == "date"
    start_s, end_s = min(log.times_s), max(log.times_s)
    least_s = 1.0 if log.whole_seconds else 0.001
    notes, events = stamps.notes, []
    hosts = {host: number for number, host in enumerate(dict.fromkeys(host for host, _ in log.by_link), 1)}
    unended = 0
    for (host, interface), messages in log.by_link.items():
        label = _shown(interface) + (f" on host {hosts[host]}" if len(hosts) > 1 else "")
        for down_s, up_s in _outages(messages):
            unended += up_s is None
            over_s = max(end_s if up_s is None else up_s, down_s + least_s)
            unsure_s = least_s if log.whole_seconds and up_s == down_s else 0.0
            events.append(PathEvent("outage", down_s, over_s, unsure_s, label=label))
    events.sort(key=lambda event: event.start_s)
    end_s = max(end_s, start_s + least_s, *(event.end_s for event in events))

    labels = list(dict.fromkeys(event.label for event in events))
    if len(labels) > 1:
        notes.append("Several links went down, and all of them count; --interface picks one.")
    if unended:
        notes.append(f"It ends with {counted(unended, 'link')} still down, for who knows how long.")
    if log.whole_seconds:
        notes.append("Its stamps are whole seconds, so each outage may be a second longer or shorter.")
    if not dated:
        notes.append("Its times have no date, so they count from its first line.")
        events = [
            replace(each, start_s=each.start_s - start_s, end_s=each.end_s - start_s) for each in events
        ]
        start_s, end_s = 0.0, end_s - start_s
    facts = (
        f"{counted(sum(map(len, log.by_link.values())), 'link message')}: {counted(len(events), 'outage')}"
    )
    if events:
        longest_ms = 1000 * max(event.end_s - event.start_s for event in events)
        facts += f" of {_some(labels)}, the longest {duration(longest_ms)}"
    return FileEvidence(
        kind="a log of link events",
        dated=dated,
        start_s=start_s,
        end_s=end_s,
        events=tuple(events),
        facts=f"{facts}.",
        notes=tuple(notes),
    )


def _read(file: InputFile, stamps: Stamps, wanted: str | None) -> _Log:
    log, count = _Log(), 0
    heading: Stamp | None = None
    last = (0, "")
    for line, text in numbered_lines(file):
        # `ip -t monitor` puts the time on a line of its own.
        own_line = text.startswith("Timestamp: ")
        change = _change_in(text)
        if own_line or (not log.times_s and line < 200) or change:
            stamp = stamps.read(text, line)
            if stamp and (change or not log.times_s):
                log.times_s.append(stamp.at_s)
            heading = stamp if own_line else heading
        if own_line or (heading is None and text[:1].strip()):
            last = (line, text)
        if change is None:
            continue
        count += 1
        require_within(MAX_MESSAGES, count, "link messages", f"{file.path}:{line}", advice="cut it")
        if wanted and change.interface.casefold() != wanted.partition("@")[0].casefold():
            log.others[change.interface] = None
            continue
        if (stamp := stamp or heading) is None:
            raise BadInput(
                f"{file.path}:{line}: this link message has no time, so nothing shows how long a link was "
                "down; record with `ip -ts monitor link` or `journalctl -o short-iso-precise`"
            )
        host = _HOST.match(stamp.rest) if not text.startswith("[") and ": <" not in stamp.rest[:30] else None
        messages = log.by_link.setdefault((host[1] if host else "", change.interface), [])
        messages.append(_Message(stamp.at_s, change.up))
        log.times_s.append(stamp.at_s)
        log.whole_seconds |= stamp.whole_seconds
    with contextlib.suppress(BadInput):
        if stamp := stamps.read(last[1], last[0]):
            log.times_s.append(stamp.at_s)
    if stamps.basis == "count of seconds" and any(
        later < earlier - 60 for earlier, later in zip(log.times_s, log.times_s[1:], strict=False)
    ):
        raise BadInput(f"{file.path}: its seconds start again, as after a reboot; keep the lines of one boot")
    return log


def _outages(messages: list[_Message]) -> list[tuple[float, float | None]]:
    """The kernel and a daemon often report one change twice, so only the first of each kind counts."""
    # `journalctl -r` prints the newest first, which a sort alone would not undo within one second.
    in_turn = messages[::-1] if messages[0].at_s > messages[-1].at_s else messages
    outages: list[tuple[float, float | None]] = []
    down_s = None
    for at_s, up in sorted(in_turn, key=lambda message: message.at_s):
        if down_s is None and not up:
            down_s = at_s
        elif down_s is not None and up:
            outages.append((down_s, at_s))
            down_s = None
    return outages if down_s is None else [*outages, (down_s, None)]


def _why_none(log: _Log, wanted: str | None) -> str:
    if log.others:
        return f'no link message is about "{wanted}"; they are about {_some(list(map(_shown, log.others)))}'
    return "this log holds no message that a link went down or up; leave it out, or check its time range"


def _shown(interface: str) -> str:
    """A USB adapter is named for its hardware address."""
    return _ADDRESS.sub("...", interface)


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return listed([*names[:_MOST_NAMED], f"{more:,} more"] if more > 0 else names)
