"""The nftables expressions that write a DSCP on a packet, and leave its ECN bits as they are."""

from __future__ import annotations

import struct

from tailfault.agent.matches import _NETWORK_HEADER, _REGISTER, IPV4, _expression, _load, _value
from tailfault.agent.netlink import big32

_INTERNET_CHECKSUM, _CHECKSUM_OFFSET = 1, 10


def set_dscp(ethertype: bytes, dscp: int) -> bytes:
    """It rewrites the header's first two bytes, because a checksum is mended in whole words."""
    shift = 2 if ethertype == IPV4 else 6
    kept, written = struct.pack(">H", 0xFFFF ^ 0x3F << shift), struct.pack(">H", dscp << shift)
    change = (big32(1, _REGISTER), big32(2, _REGISTER), big32(3, 2), _value(4, kept), _value(5, written))
    store = (big32(5, _REGISTER), big32(2, _NETWORK_HEADER), big32(3, 0), big32(4, 2))
    checksum = (big32(6, _INTERNET_CHECKSUM), big32(7, _CHECKSUM_OFFSET)) if ethertype == IPV4 else ()
    return (
        _load(_NETWORK_HEADER, 0, 2)
        + _expression("bitwise", *change)
        + _expression("payload", *store, *checksum)
    )
