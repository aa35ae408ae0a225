"""Puts the lab's names on what probes found, and compares the MTUs of its links."""

import ipaddress
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tailfault.agent.kernel.links import Interface
from tailfault.features.check.mtu import FoundMtu
from tailfault.features.check.results import LimitingHop, LinkEnd, LinkMtus

Place = tuple[str, str]
"""A node and one of its interfaces."""


@dataclass(frozen=True)
class InterfaceMap:
    nodes: Mapping[str, Sequence[Interface]]
    links: Mapping[str, tuple[Place | None, Place | None]]

    def holder(self, address: str | None) -> Place | None:
        """None too for an address that several nodes have, as Docker's hosts do."""
        places = [
            (node, each.name)
            for node, interfaces in self.nodes.items()
            for each in interfaces
            if any(held.partition("/")[0] == address for held in each.addresses)
        ]
        return places[0] if len({node for node, _ in places}) == 1 else None

    def name(self, address: str | None) -> str | None:
        place = self.holder(address)
        return place[0] if place else address

    def hop(self, source: str, found: FoundMtu, echoed: bool = False) -> LimitingHop | None:
        """`echoed` probes come back as large as they went."""
        if found.limit == "interface":
            return None
        reached = found.reached
        beyond = [(ttl, address) for ttl, address in enumerate(found.hops, 1) if address and ttl > reached]
        after = str(self.name(found.hops[reached - 1])) if 0 < reached <= len(found.hops) else source
        ttl, address = beyond[0] if beyond else (0, None)
        if ttl != reached + 1:
            if found.reporter:
                return LimitingHop(after=str(self.name(found.reporter)), before=None, exact=True)
            return LimitingHop(after=after, before=self.name(address), exact=False)
        way_out = self._facing(after, address)
        link = self._link_at(way_out) or self._link_at(self.holder(address))
        interface = way_out[1] if way_out else None
        return LimitingHop(
            after=after,
            before=self.name(address),
            exact=True,
            interface=interface,
            link=link,
            or_on_the_way_back=echoed and not found.reporter and ttl == len(found.hops),
        )

    def link_mtus(self, traces: Iterable[tuple[str, Sequence[str | None]]]) -> list[LinkMtus]:
        """The lab's links, and those that probes crossed. A trace is its source and each TTL's address."""
        pairs: list[tuple[str | None, Place | None, Place | None]] = [
            (name, near, far) for name, (near, far) in self.links.items()
        ]
        for source, addresses in traces:
            for here, there in pairwise([source, *addresses]):
                near, far = self._facing(str(self.name(here)), there), self.holder(there)
                if not (near and far) or any({near, far} == {one, other} for _, one, other in pairs):
                    continue
                halves = [each for each in pairs if each[1] in (near, far) and each[2] is None]
                if halves:
                    name, known, _ = halves[0]
                    pairs[pairs.index(halves[0])] = (name, known, far if known == near else near)
                else:
                    pairs.append((None, near, far))
        ends = [(name, self._end(near), self._end(far)) for name, near, far in pairs]
        widest = max((min(each.mtu for each in two if each) for _, *two in ends if any(two)), default=0)
        return [
            LinkMtus(
                name=name,
                near=near,
                far=far,
                mismatch=bool(near and far and near.mtu != far.mtu),
                narrow=any(each and each.mtu < widest for each in (near, far)),
            )
            for name, near, far in ends
        ]

    def _end(self, place: Place | None) -> LinkEnd | None:
        found = [each for each in self.nodes.get(place[0], ()) if each.name == place[1]] if place else []
        return LinkEnd(node=place[0], interface=place[1], mtu=found[0].mtu) if place and found else None

    def _facing(self, node: str, address: str | None) -> Place | None:
        """The node's one interface that is on a subnet with the address."""
        names = {
            each.name
            for each in self.nodes.get(node, ())
            for held in each.addresses
            if address and ipaddress.ip_address(address) in ipaddress.ip_interface(held).network
        }
        return (node, names.pop()) if len(names) == 1 else None

    def _link_at(self, place: Place | None) -> str | None:
        return next((name for name, ends in self.links.items() if place and place in ends), None)
