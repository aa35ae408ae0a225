"""The ways in which `ip monitor`, drivers, network daemons and switches say that a link went down or up."""

import re
from typing import NamedTuple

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


class Change(NamedTuple):
    interface: str
    up: bool


def change_in(text: str) -> Change | None:
    if ": <" in text and (found := _MONITOR.search(text)):
        flags = found["flags"].split(",")
        return Change(
            found["name"], "LOWER_UP" in flags and "NO-CARRIER" not in flags and not found["deleted"]
        )
    lower = text.lower()
    if "link" in lower or "carrier" in lower or "interface " in lower:
        for message in _MESSAGES:
            if (found := message.search(text)) and not _NO_INTERFACE.fullmatch(found["name"]):
                return Change(found["name"], found["state"].lower() in _UP)
    return None
