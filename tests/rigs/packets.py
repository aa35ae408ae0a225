"""Packets and capture files, made by hand."""

import ipaddress
import struct

ENDS = {4: ("198.18.1.1", "198.18.2.2"), 6: ("fd00:1::1", "fd00:2::2")}


def ip(version, protocol, body, back=False, options=b"", offset=None):
    """From the client to the server unless `back`. With an `offset` it is a fragment, and more follow."""
    ends = b"".join(ipaddress.ip_address(each).packed for each in ENDS[version][:: -1 if back else 1])
    if version == 4:
        flags, header = 0x4000 if offset is None else 0x2000 | offset // 8, 20 + len(options)
        fixed = struct.pack(">BxHxxHBBxx", 0x40 | header // 4, header + len(body), flags, 64, protocol)
        return fixed + ends + options + body
    if offset is not None:
        protocol, body = 44, struct.pack(">BxHI", protocol, offset | 1, 7) + body
    return struct.pack(">IHBB", 6 << 28, len(body), protocol, 64) + ends + body


def tcp(source, destination, sequence=0, flags=0x10, options=b""):
    words = 5 + len(options) // 4
    return struct.pack(">HHIIBBH4x", source, destination, sequence, 0, words << 4, flags, 100) + options


def udp(source, destination):
    return struct.pack(">HH4x", source, destination)


def icmp_error(version, quoted, mtu=1280):
    kind = (1, b"\3\4") if version == 4 else (58, b"\2\0")
    return ip(version, kind[0], kind[1] + struct.pack(">xxI", mtu) + quoted, back=True)


def pcap(frames, link_type=101, order="<", magic=0xA1B2C3D4):
    """Frame number n is at n seconds and 500 ticks."""
    records = [
        struct.pack(order + "4I", n, 500, len(each), len(each)) + each for n, each in enumerate(frames)
    ]
    return struct.pack(order + "IHH8xII", magic, 2, 4, 65535, link_type) + b"".join(records)


def pcapng(frames, link_type=101):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack("<II", kind, len(body) + 12) + body + struct.pack("<I", len(body) + 12)

    blocks = [block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))]
    blocks.append(block(1, struct.pack("<HxxI", link_type, 65535)))
    for number, frame in enumerate(frames):
        blocks.append(
            block(6, struct.pack("<5I", 0, 0, number * 10**6 + 500, len(frame), len(frame)) + frame)
        )
    return b"".join(blocks)
