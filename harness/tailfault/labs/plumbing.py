"""The netlink requests that only building a lab makes. Importing a library would outlast the build."""

import socket
import struct
from typing import NamedTuple

from tailfault.agent.kernel import routes
from tailfault.agent.kernel.netlink import CREATE, EXCLUSIVE, REPLACE, Netlink, attribute, nested, text
from tailfault.agent.kernel.network import LAB_ROUTE_METRIC
from tailfault.agent.kernel.routes import NUMBER

_NEW_LINK, _LINK_HEADER = 16, struct.Struct("=4xi8x")
_HARDWARE_ADDRESS, _NAME, _MTU, _INFO, _NETWORK, _MOST_SEGMENTS = 1, 3, 4, 18, 28, 40
_KIND, _OF_ITS_KIND, _PEER = 1, 2, 1

_NEW_ADDRESS, _ADDRESS_HEADER = 20, struct.Struct("=BB2xI")
_PEER_ADDRESS, _LOCAL_ADDRESS = 1, 2

_NEW_NEIGHBOUR, _NEIGHBOUR_HEADER = 28, struct.Struct("=B3xiH2x")
_ITS_ADDRESS, _ITS_HARDWARE_ADDRESS, _PERMANENT = 1, 2, 0x80

_TCP_METRICS, _CONGESTION_CONTROL, _ON_THIS_LINK = 8, 16, 253


class VethEnd(NamedTuple):
    name: str
    number: int
    hardware_address: str
    mtu: int


def add_veth(kernel: Netlink, near: VethEnd, far: VethEnd, far_network: int) -> None:
    """`far_network` is a namespace's descriptor."""
    peer = attribute(_PEER, _link(far) + attribute(_NETWORK, NUMBER.pack(far_network)))
    info = nested(_INFO, text(_KIND, "veth"), nested(_OF_ITS_KIND, peer))
    kernel.request(_NEW_LINK, CREATE | EXCLUSIVE, _link(near) + info)


def send_single_segments(kernel: Netlink, interface: str) -> None:
    request = _LINK_HEADER.pack(socket.if_nametoindex(interface)) + attribute(_MOST_SEGMENTS, NUMBER.pack(1))
    kernel.request(_NEW_LINK, 0, request)


def add_address(kernel: Netlink, interface: str, address: str, prefix_bits: int) -> None:
    header = _ADDRESS_HEADER.pack(socket.AF_INET, prefix_bits, socket.if_nametoindex(interface))
    packed = socket.inet_aton(address)
    fields = attribute(_LOCAL_ADDRESS, packed) + attribute(_PEER_ADDRESS, packed)
    kernel.request(_NEW_ADDRESS, CREATE | EXCLUSIVE, header + fields)


def pin_neighbour(kernel: Netlink, interface: str, address: str, hardware_address: str) -> None:
    header = _NEIGHBOUR_HEADER.pack(socket.AF_INET, socket.if_nametoindex(interface), _PERMANENT)
    fields = attribute(_ITS_ADDRESS, socket.inet_aton(address))
    fields += attribute(_ITS_HARDWARE_ADDRESS, _octets(hardware_address))
    kernel.request(_NEW_NEIGHBOUR, CREATE | REPLACE, header + fields)


def add_route(
    kernel: Netlink, destination: str, interface: str, gateway: str | None, congestion_control: str
) -> None:
    """Only the first namespace may make any algorithm its default, so each route pins it instead."""
    route = routes.route_via(destination, gateway or "0.0.0.0", LAB_ROUTE_METRIC)
    route.fields[routes.OUT_INTERFACE] = NUMBER.pack(socket.if_nametoindex(interface))
    route.fields[_TCP_METRICS] = text(_CONGESTION_CONTROL, congestion_control)
    if gateway is None:
        del route.fields[routes.GATEWAY]
        route = route._replace(scope=_ON_THIS_LINK)
    kernel.request(routes.NEW_ROUTE, CREATE | EXCLUSIVE, route.encode(routes.MAIN_TABLE))


def _link(end: VethEnd) -> bytes:
    fields = text(_NAME, end.name) + attribute(_HARDWARE_ADDRESS, _octets(end.hardware_address))
    return _LINK_HEADER.pack(end.number) + fields + attribute(_MTU, NUMBER.pack(end.mtu))


def _octets(hardware_address: str) -> bytes:
    return bytes.fromhex(hardware_address.replace(":", ""))
