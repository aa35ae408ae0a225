"""Keeps a locustfile's connections to the hosts that its workload names, since only those were agreed to."""

import ipaddress
import socket
from collections.abc import Callable, Iterable
from typing import Any

import gevent.socket


class Fence:
    def __init__(self, hosts: Iterable[str], look_up: Callable[..., Any]) -> None:
        self._allowed = {_plain(host) for host in hosts}
        self._look_up = look_up
        self._names: dict[str, str] = {}
        """The name that each address was last found under."""

    def look_up(self, host: Any, *more: Any, **options: Any) -> Any:
        """A client connects to an address, so we note those of each name."""
        found, name = self._look_up(host, *more, **options), _plain(host)
        addresses = [_plain(entry[4][0]) for entry in found]
        self._names.update(dict.fromkeys(addresses, name))
        if name in self._allowed:
            self._allowed.update(addresses)
        return found

    def check(self, host: Any, port: Any) -> None:
        name = _plain(host)
        if not name or name in self._allowed:
            return
        addresses = [name] if _address(name) else [_plain(entry[4][0]) for entry in self.look_up(host, port)]
        if not all(address in self._allowed or _is_local(address) for address in addresses):
            raise PermissionError(
                f"tailfault refused to connect to {self._names.get(name, name)}, which is not the host of"
                " this workload's url; list it in other_hosts if you may load it"
            )


def fence_in(hosts: Iterable[str]) -> None:
    fence = Fence(hosts, gevent.socket.getaddrinfo)

    def checked(connect: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def checked_connect(sock: Any, to: Any) -> Any:
            if sock.family in (socket.AF_INET, socket.AF_INET6):
                fence.check(*to[:2])
            return connect(sock, to)

        return checked_connect

    vars(socket)["getaddrinfo"] = gevent.socket.getaddrinfo = fence.look_up
    for method in ("connect", "connect_ex"):
        setattr(gevent.socket.socket, method, checked(getattr(gevent.socket.socket, method)))


def _plain(host: object) -> str:
    name = (host.decode() if isinstance(host, bytes) else str(host)).strip("[]").rstrip(".").lower()
    return str(_address(name) or name)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_local(host: str) -> bool:
    address = _address(host)
    return address is not None and (address.is_loopback or address.is_unspecified)
