"""Sends a locustfile's connections to its host where the lab wants them, beneath HTTP and TLS.

So Host and SNI stay the URL's, for every client that is built on Python's sockets.
"""

import contextlib
import errno
import socket
from typing import Any

import gevent.socket

from tailfault.loadgen.sockets import Address, PortRange


def redirect(host: str, port: int, address: Address, ports: PortRange | None) -> None:
    look_up, connect = gevent.socket.getaddrinfo, gevent.socket.socket.connect

    def is_the_host(name: object, service: object) -> bool:
        written = name.decode() if isinstance(name, bytes) else str(name)
        return written.lower() == host and str(service) == str(port)

    def redirected_look_up(host: Any, port: Any, *more: Any, **options: Any) -> Any:
        return look_up(*(address[:2] if is_the_host(host, port) else (host, port)), *more, **options)

    def redirected_connect(sock: Any, to: Any) -> None:
        if isinstance(to, tuple):
            to = address if is_the_host(*to[:2]) else to
            if ports and to[:2] == address[:2]:
                _bind(sock, ports)
        connect(sock, to)

    vars(socket)["getaddrinfo"] = gevent.socket.getaddrinfo = redirected_look_up
    gevent.socket.socket.connect = redirected_connect


def _bind(sock: Any, ports: PortRange) -> None:
    for port in ports.candidates():
        with contextlib.suppress(OSError):
            sock.bind(("", port))
            return
    raise OSError(errno.EADDRINUSE, "no local port is free")
