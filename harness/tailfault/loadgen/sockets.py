"""Non-blocking TCP sockets, and the kernel quirks that decide what their errors mean.

They come from `_socket`, which gevent never patches: a worker waits with watchers, not with greenlets.
"""

import _socket
import contextlib
import errno
import fcntl
import os
import resource
import struct
import termios
from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

Socket = _socket.socket
Address = tuple[Any, ...]

OUR_OWN_ERRORS = frozenset(
    {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRNOTAVAIL, errno.EADDRINUSE}
)
"""We ran out of descriptors, memory or ports, which says nothing about the service."""

_LOCAL_PORTS = range(32768, 65536)
_PORT_TRIES = 200


def allow_all_descriptors() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS calls its hard limit unlimited, and refuses that as a soft one.
    for limit in (hard, 10_240):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return


def resolve(host: str, port: int) -> list[Address]:
    found = _socket.getaddrinfo(host, port, 0, _socket.SOCK_STREAM)
    return list(dict.fromkeys(entry[4] for entry in found))


class PortRange:
    """One of several equal shares of the local ports. They are used in turn, so that each rests longest."""

    def __init__(self, share: int, shares: int) -> None:
        size = len(_LOCAL_PORTS) // shares
        self.ports = _LOCAL_PORTS[share * size : (share + 1) * size]
        self._turns = cycle(self.ports)

    def candidates(self) -> Iterator[int]:
        return islice(self._turns, _PORT_TRIES)


def begin_connecting(address: Address, ports: PortRange | None) -> Socket:
    """The socket becomes writable when the attempt is decided. Raises OSError."""
    code = errno.EADDRINUSE
    for port in ports.candidates() if ports else (None,):
        sock = Socket(_socket.AF_INET6 if ":" in address[0] else _socket.AF_INET, _socket.SOCK_STREAM)
        try:
            sock.setblocking(False)
            sock.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
            if port is not None:
                sock.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
                sock.bind(("", port))
            code = sock.connect_ex(address)
        except OSError as error:
            code = error.errno or errno.EIO
        if code in (0, errno.EINPROGRESS):
            return sock
        sock.close()
        if code not in (errno.EADDRINUSE, errno.EADDRNOTAVAIL):
            break
    raise OSError(code, os.strerror(code))


def pending_error(sock: Socket) -> int:
    return sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR)


def abort(sock: Socket) -> None:
    """After a plain close the kernel would go on retransmitting a request that we have given up."""
    with contextlib.suppress(OSError):
        sock.setsockopt(_socket.SOL_SOCKET, _socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def closed_before_arrival(sock: Socket, written: int) -> bool:
    """Whether a peer that has closed in good order did so before any of our last `written` bytes reached it.

    Its FIN acknowledges all that it had received, so the server never saw bytes still unacknowledged.
    Only Linux tells; elsewhere the answer is no.
    """
    try:
        (unacknowledged,) = struct.unpack("i", fcntl.ioctl(sock.fileno(), termios.TIOCOUTQ, bytes(4)))
    except OSError:
        return False
    return bool(unacknowledged >= written)
