"""Traffic and its witnesses, with none of tailfault's code: `python wire_probe.py ORDER_AS_JSON`.

Each says "ready", reads the run's zero on the monotonic clock, works until `until_s`, and prints its result.
"""

import contextlib
import json
import os
import select
import socket
import struct
import sys
import time
from pathlib import Path

PORT = 7000

_IPV4 = 0x0800
_SO_RCVBUFFORCE, _SO_TIMESTAMPNS = 33, 35
_IP_MTU_DISCOVER, _NEVER_FRAGMENT = 10, 3
_UDP_SEGMENT = 103
_SOL_PACKET, _STATISTICS, _IGNORE_OUTGOING = 263, 6, 23
_DATAGRAM = struct.Struct(">9xB12xH4xI")
_STAMP = struct.Struct("=qq")
_NAP_S = 0.01


def send(to: str, rate: float, size: int, until_s: float) -> int:
    """Numbered datagrams at an even pace. After a pause it goes on at that pace, with no burst."""
    link = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    link.setsockopt(socket.IPPROTO_IP, _IP_MTU_DISCOVER, _NEVER_FRAGMENT)
    Path("/proc/self/timerslack_ns").write_text("1000")
    with contextlib.suppress(PermissionError):  # a pause of ours would blur the edge that it hides
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(3))
    padding, sent = bytes(size - 4), 0
    due = zero = _await_zero()
    while (now := time.monotonic()) < zero + until_s:
        if now < due:
            time.sleep(due - now)
        with contextlib.suppress(OSError):
            link.sendto(sent.to_bytes(4, "big") + padding, (to, PORT))
        due, sent = max(due + 1 / rate, now - 5 / rate), sent + 1
    return sent


def witness(interface: str, until_s: float) -> dict[str, object]:
    """When the kernel received each datagram on this interface, and how many we failed to take down."""
    quiet = socket.socket(type=socket.SOCK_DGRAM)
    quiet.bind(("", PORT))  # or else each would be answered by ICMP
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    tap.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
    tap.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
    tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 26)
    with contextlib.suppress(PermissionError):
        tap.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 26)
    tap.bind((interface, _IPV4))
    zero = _await_zero()
    zero_ns = time.time_ns() + round((zero - time.monotonic()) * 1e9)
    numbers, times_s = [], []
    while True:
        try:
            head, ((_, _, stamp),), _, _ = tap.recvmsg(_DATAGRAM.size, 64)
        except BlockingIOError:
            if time.monotonic() > zero + until_s:
                break
            time.sleep(_NAP_S)
            continue
        protocol, port, number = _DATAGRAM.unpack(head)
        if (protocol, port) == (socket.IPPROTO_UDP, PORT):
            seconds, nanoseconds = _STAMP.unpack(stamp)
            numbers.append(number)
            times_s.append((seconds * 10**9 + nanoseconds - zero_ns) / 1e9)
    _, overlooked = struct.unpack("=II", tap.getsockopt(_SOL_PACKET, _STATISTICS, 8))
    return {"numbers": numbers, "times_s": times_s, "overlooked": overlooked}


def blast(to: str, until_s: float) -> None:
    """Small datagrams, 60 in each call, as fast as they go."""
    link = socket.socket(type=socket.SOCK_DGRAM)
    link.setsockopt(socket.IPPROTO_UDP, _UDP_SEGMENT, 64)
    with contextlib.suppress(OSError):  # as the line does, which would otherwise slow it by taking its core
        os.setsid()
        Path("/proc/self/autogroup").write_text("-10")
        os.nice(-10)
    zero = _await_zero()
    while time.monotonic() < zero + until_s:
        with contextlib.suppress(OSError):
            link.sendto(bytes(60 * 64), (to, PORT))


def upload(to: str, flows: int, until_s: float) -> None:
    zero, chunk = _await_zero(), bytes(1 << 20)
    links = [socket.create_connection((to, PORT)) for _ in range(flows)]
    while time.monotonic() < zero + until_s:
        for link in select.select([], links, [], _NAP_S)[1]:
            with contextlib.suppress(BlockingIOError):
                link.send(chunk, socket.MSG_DONTWAIT)


def download(flows: int, from_s: float, until_s: float) -> float:
    """The bits a second that the TCP connections delivered in this stretch."""
    listener, scratch, received = socket.create_server(("", PORT)), bytearray(1 << 20), 0
    zero = _await_zero()
    links = [listener.accept()[0] for _ in range(flows)]
    while links:
        for link in select.select(links, [], [])[0]:
            size = link.recv_into(scratch, 0, socket.MSG_TRUNC)
            if not size:
                links.remove(link)
            elif from_s <= time.monotonic() - zero < until_s:
                received += size
    return 8 * received / (until_s - from_s)


def _await_zero() -> float:
    print("ready", flush=True)
    return float(sys.stdin.readline())


if __name__ == "__main__":
    order = json.loads(sys.argv[1])
    print(json.dumps(globals()[order.pop("do")](**order)))
