"""Keeps connections to the probe's server open and sends on them, with none of tailfault's code.

It prints, for each connection and each of its times, how long the bytes took to be acknowledged (None if
they were not) and the segment size afterwards.
"""

import fcntl
import json
import socket
import struct
import sys
import termios
import time
from concurrent.futures import ThreadPoolExecutor

SIZE = 8000


def unacknowledged(connection):
    return struct.unpack("=i", fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4)))[0]


def talk(zero, address, port, times_s, timeout_s=0.4):
    """Connects at the first time."""
    time.sleep(max(0, zero + times_s[0] - time.monotonic()))
    found = []
    with socket.create_connection((address, port), 2) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(struct.pack("=II", 1 << 30, 0))
        for at_s in times_s:
            time.sleep(max(0, zero + at_s - time.monotonic()))
            began = time.monotonic()
            connection.sendall(bytes(SIZE))
            while (waiting := unacknowledged(connection)) and time.monotonic() < began + timeout_s:
                time.sleep(0.002)
            took_s = None if waiting else time.monotonic() - began
            found.append((took_s, connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)))
    return found


if __name__ == "__main__":
    print("ready", flush=True)
    zero = float(sys.stdin.readline())
    with ThreadPoolExecutor(16) as pool:
        print(json.dumps(list(pool.map(lambda order: talk(zero, **order), json.loads(sys.argv[1])))))
