"""What an interface loses by going down, kept as the kernel's own messages so that it returns exactly."""

from __future__ import annotations

import contextlib
import errno
import socket
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass

from tailfault.agent.changes import ChangeError
from tailfault.agent.kernel import netlink
from tailfault.agent.kernel.netlink import Netlink
from tailfault.agent.kernel.network import Network

# For each kind of object the kernel's numbers run: new, delete, get.
_LINK, _ADDRESS, _ROUTE, _NEIGHBOUR, _NEXTHOP = 16, 20, 24, 28, 104
_DELETE, _GET = 1, 2
_NEWS_OF_STATE = sum(1 << group - 1 for group in (1, 3, 5, 7, 9, 11, 32))
"""The groups that announce links, neighbours, the addresses and routes of IPv4 and IPv6, and nexthops."""
_BY_KERNEL, _BY_ADVERTISEMENT, _LOCAL_TABLE = 2, 9, 255
_ON_LINK, _CLONED, _PERMANENT, _PROXY = 0x4, 0x200, 0x80, 0x8
_ROUTE_DEVICE, _ROUTE_GATEWAY, _ROUTE_MULTIPATH, _ROUTE_VIA = 4, 5, 9, 18
_NEXTHOP_DEVICE = 5
_FOR_THE_CARRIER_S = 0.0003
"""A kernel thread tells the far end of a veth that it may send again, and it waits for our CPU."""
_LINK_NAME, _LINK_PARENT, _LINK_PARENT_NETWORK = 3, 5, 37


@dataclass(frozen=True)
class SavedLinkState:
    """What it takes to bring an interface back. A marker file holds these fields, so their names stay."""

    interface: str
    lost: list[tuple[int, str]]
    facts: list[str]

    @classmethod
    def read(cls, network: Network, interface: str) -> SavedLinkState:
        """Routes come and go, so this holds only for an outage that begins now."""
        lost = _lost_when_down(network.kernel, interface)
        return cls(interface, lost, network.addresses_and_routes(interface))

    def restore(self, network: Network) -> None:
        network.set_state(self.interface, is_up=True)
        _put_back(network.kernel, self.lost)
        time.sleep(_FOR_THE_CARRIER_S)
        now = network.addresses_and_routes(self.interface)
        missing = [fact for fact in self.facts if fact not in now]
        if missing:
            raise ChangeError(f"it is no longer so that {'; '.join(missing)}")


class WatchedLinkState:
    """The state, saved ahead of its edge. It holds until the kernel tells of a change that matters."""

    def __init__(self, network: Network, interface: str) -> None:
        self._news = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, netlink.ROUTE)
        self._news.bind((0, _NEWS_OF_STATE))
        self._proxies = _proxies(network.kernel)
        self._kernel = network.kernel
        self.saved = SavedLinkState.read(network, interface)

    def still_holds(self) -> bool:
        """Once it has said no, it must not be asked again. Proxy entries come and go unannounced."""
        try:
            while self._is_routine(self._news.recv(1 << 13)):
                pass
        except BlockingIOError:
            return _proxies(self._kernel) == self._proxies
        except OSError:  # more news than the socket holds
            return False
        return False

    def close(self) -> None:
        self._news.close()

    def _is_routine(self, news: bytes) -> bool:
        """Neighbours that were learned change all the time, and are learned again."""
        kind, row = netlink.HEADER.unpack_from(news)[1], news[netlink.HEADER.size :]
        has_static = any(lost == _NEIGHBOUR for lost, _ in self.saved.lost)
        return kind in (_NEIGHBOUR, _NEIGHBOUR + _DELETE) and not row[8] & _PERMANENT and not has_static


def _proxies(kernel: Netlink) -> list[bytes]:
    return kernel.dump(_NEIGHBOUR + _GET, struct.pack("10xBx", _PROXY))


def _lost_when_down(kernel: Netlink, name: str) -> list[tuple[int, str]]:
    """Raises if the interface carries something that could not be put back."""
    index = socket.if_nametoindex(name)
    routes = [row for row in kernel.dump(_ROUTE + _GET, bytes(12)) if _is_lost_route(row, index)]
    for obstacle in _obstacles(kernel, index, routes):
        raise ChangeError(
            f"{name} has {obstacle}, which could not be restored after setting it down; leave out"
            " admin_down to drop its packets instead"
        )
    addresses = kernel.dump(_ADDRESS + _GET, struct.pack("B7x", socket.AF_INET6))
    neighbours = [row for row in kernel.dump(_NEIGHBOUR + _GET, bytes(12)) if row[8] & _PERMANENT]
    neighbours += _proxies(kernel)
    lost = [
        *((_ADDRESS, row) for row in addresses if _index_in(row) == index),
        *((_NEIGHBOUR, row) for row in neighbours if _index_in(row) == index),
        # Routes on the link come first, since a gateway must be reachable before it can be named.
        *((_ROUTE, _without_state(row)) for row in sorted(routes, key=_has_gateway)),
    ]
    return [(kind, row.hex()) for kind, row in lost]


def _put_back(kernel: Netlink, lost: list[tuple[int, str]]) -> None:
    """What is refused, other than for being there already, shows in the comparison afterwards."""
    for kind, row in lost:
        flags = netlink.CREATE | (netlink.REPLACE if kind == _NEIGHBOUR else netlink.APPEND)
        with contextlib.suppress(OSError):
            kernel.request(kind, flags, bytes.fromhex(row))


def _obstacles(kernel: Netlink, index: int, routes: list[bytes]) -> Iterator[str]:
    device = struct.pack("=I", index)
    if any(row[5] == _BY_ADVERTISEMENT for row in routes):
        yield "routes from a router advertisement"
    links = {_index_in(row): netlink.attributes(row[16:]) for row in kernel.dump(_LINK + _GET, bytes(16))}
    for number, fields in links.items():
        is_veth_peer = links[index].get(_LINK_PARENT) == struct.pack("=I", number)
        if fields.get(_LINK_PARENT) == device and _LINK_PARENT_NETWORK not in fields and not is_veth_peer:
            yield f"the device {fields[_LINK_NAME][:-1].decode()} on top of it"
    try:
        nexthops = kernel.dump(_NEXTHOP + _GET, bytes(8))
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return
    if any(netlink.attributes(row[8:]).get(_NEXTHOP_DEVICE) == device for row in nexthops):
        yield "nexthop objects"


def _index_in(row: bytes) -> int:
    return int(struct.unpack_from("=I", row, 4)[0])


def _is_lost_route(row: bytes, index: int) -> bool:
    family, table, protocol, flags = struct.unpack_from("=B3xBB2xI", row)
    fields = netlink.attributes(row[12:])
    through_here = _ROUTE_MULTIPATH in fields or fields.get(_ROUTE_DEVICE) == struct.pack("=I", index)
    returns_by_itself = protocol == _BY_KERNEL and (family == socket.AF_INET6 or table == _LOCAL_TABLE)
    return through_here and not returns_by_itself and not flags & _CLONED


def _has_gateway(row: bytes) -> bool:
    return bool({_ROUTE_GATEWAY, _ROUTE_MULTIPATH, _ROUTE_VIA} & set(netlink.attributes(row[12:])))


def _without_state(row: bytes) -> bytes:
    """A route's flags tell of its link's state, and the kernel refuses them in a request."""
    return row[:8] + struct.pack("=I", struct.unpack_from("=I", row, 8)[0] & _ON_LINK) + row[12:]
