"""Prints a network's routing rules, the routes of its unusual tables, and its MTU probing, a fact a line."""

import socket
import struct
from pathlib import Path

GET_ROUTE, GET_RULE, DONE, DUMP = 26, 34, 3, 0x301
PRIORITY, MAIN, LOCAL = 6, 254, 255


def dump(kind):
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
        kernel.send(struct.pack("=IHHII12x", 28, kind, DUMP, 0, 0))
        while data := kernel.recv(65536):
            while data:
                length, answer = struct.unpack_from("=IH", data)
                if answer == DONE:
                    return
                yield data[16:length]
                data = data[length:]


def priority(rule):
    _, found, rest = rule.partition(struct.pack("=HH", 8, PRIORITY))
    return struct.unpack_from("=I", rest)[0] if found else 0


for rule in dump(GET_RULE):
    print("rule", priority(rule), rule.hex())
for route in dump(GET_ROUTE):
    if route[4] not in (MAIN, LOCAL):
        print("route", route.hex())
for name in ("tcp_mtu_probing", "tcp_base_mss"):
    print(name, Path("/proc/sys/net/ipv4", name).read_text().strip())
