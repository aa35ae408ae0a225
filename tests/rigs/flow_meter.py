"""Sends numbered datagrams one way and notes their arrival, with none of tailfault's code.

One process holds both ends, each in its own network, and the kernel stamps each arrival. So a slow reader
adds nothing to a delay. It takes its order as a line of JSON, and then the instant from which times count.
"""

import contextlib
import ctypes
import fcntl
import json
import select
import socket
import struct
import sys
import time
from pathlib import Path

NUMBER, STAMP = struct.Struct("=I"), struct.Struct("@ll")
NETWORK_NAMESPACE, SO_RCVBUFFORCE, SO_TIMESTAMPNS = 0x40000000, 33, 35
ETHTOOL, FEATURES = 0x8946, {"tx": 0x17, "gro": 0x2C}


def socket_in(network):
    with Path(network).open() as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), NETWORK_NAMESPACE) == 0
    opened = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    opened.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
    with contextlib.suppress(PermissionError):
        opened.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 24)
    return opened


def set_offload(network, interface, feature, is_on):
    value = ctypes.create_string_buffer(struct.pack("=II", FEATURES[feature], is_on))
    with socket_in(network) as control:
        fcntl.ioctl(control, ETHTOOL, struct.pack("16sP16x", interface.encode(), ctypes.addressof(value)))


class Flow:
    def __init__(self, source, sink, address, port, start_s, count, rate, size):
        self.sender, self.receiver = socket_in(source), socket_in(sink)
        self.receiver.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self.receiver.bind((address, port))
        self.sender.connect((address, port))
        self.due = [start_s + number / rate for number in range(count)]
        self.size = size
        self.sent, self.arrivals = [], []

    def fileno(self):
        return self.receiver.fileno()

    def datagram(self, number):
        """The number over and over, so that a change to any bit shows."""
        return NUMBER.pack(number) * (self.size // NUMBER.size)

    def send(self, zero):
        data = self.datagram(len(self.sent))
        self.sent.append(time.time() - zero)
        self.sender.send(data)

    def receive(self, zero):
        with contextlib.suppress(BlockingIOError):
            while True:
                data, ((_, _, stamp),), _, _ = self.receiver.recvmsg(2048, 64)
                (number,), (seconds, nanoseconds) = NUMBER.unpack_from(data), STAMP.unpack(stamp)
                self.arrivals.append(
                    (number, seconds - zero + nanoseconds / 1e9, data == self.datagram(number))
                )


def measure(flows, until_s):
    turns = sorted(((due_s, flow) for flow in flows for due_s in flow.due), key=lambda turn: turn[0])
    with select.epoll() as waiting:
        for flow in flows:
            waiting.register(flow, select.EPOLLIN)
        by_descriptor = {flow.fileno(): flow for flow in flows}
        print("ready", flush=True)
        zero = float(sys.stdin.readline()) + time.time() - time.monotonic()

        def receive_until(then_s):
            while True:
                for descriptor, _ in waiting.poll(0):
                    by_descriptor[descriptor].receive(zero)
                if (left_s := zero + then_s - time.time()) <= 0:
                    return
                select.select([waiting], [], [], left_s)

        for due_s, flow in turns:
            receive_until(due_s)
            flow.send(zero)
        receive_until(until_s)
    return [{"sent": flow.sent, "arrivals": flow.arrivals} for flow in flows]


if __name__ == "__main__":
    order = json.loads(sys.stdin.readline())
    for offload in order["offloads"]:
        set_offload(*offload)
    print(json.dumps(measure([Flow(**flow) for flow in order["flows"]], order["until_s"])))
