"""Crafts don't-fragment probes and dissects what comes back, with scapy. Nodes handle only their bytes."""

import random
from dataclasses import dataclass, field

from scapy.layers.inet import ICMP, IP, UDP, IPerror
from scapy.layers.inet6 import ICMPv6EchoRequest, ICMPv6PacketTooBig, IPv6
from scapy.packet import Packet, Raw

from tailfault.agent.prober import ASKING, BODY, HeardPacket
from tailfault.features.check.mtu import Probe, ProbeReply

_UNREACHABLE, _FRAGMENTATION_NEEDED, _TIME_EXCEEDED = 3, 4, 11
_TOO_BIG_V6, _TIME_EXCEEDED_V6 = 2, 3
_LEAST_ERROR_BYTES = 36


@dataclass
class ProbeFlow:
    """UDP between two probers; or ICMP echoes, where `ports` is None. One flow keeps to one ECMP path."""

    source: str
    target: str
    ports: tuple[int, int] | None
    token: bytes
    _probes: dict[int, Probe] = field(default_factory=dict)
    _number: int = field(default_factory=lambda: random.randrange(1, 30_000))

    def craft(self, probe: Probe) -> bytes:
        self._number = self._number % 0xFFFF + 1
        self._probes[self._number] = probe
        network: Packet
        if ":" in self.target:
            network, headers = IPv6(src=self.source, dst=self.target, hlim=probe.ttl), 48
        else:
            network = IP(src=self.source, dst=self.target, ttl=probe.ttl, flags="DF", id=self._number)
            headers = 28
        body = BODY.pack(self.token, ASKING, 0, self._number, 0).ljust(probe.size - headers, b"\0")
        identifier = int.from_bytes(self.token[:2])
        if self.ports:
            return bytes(network / UDP(sport=self.ports[0], dport=self.ports[1]) / Raw(body))
        if ":" in self.target:
            return bytes(network / ICMPv6EchoRequest(id=identifier, seq=self._number, data=body))
        return bytes(network / ICMP(id=identifier, seq=self._number) / Raw(body))

    def dissect(self, heard: HeardPacket) -> ProbeReply | None:
        """None for whatever is not about one of this flow's probes."""
        data, sender = heard.data, heard.sender
        if heard.is_answer:
            probe = self._quoted(data)
            return probe and ProbeReply(probe, "arrived", self.target, returned=heard.crossed_bytes)
        if len(data) < _LEAST_ERROR_BYTES:
            return None
        return self._dissect_v6(data, sender) if ":" in self.target else self._dissect_v4(data, sender)

    def _dissect_v4(self, data: bytes, sender: str) -> ProbeReply | None:
        """A router need quote no more than the headers, so the probe's number is its IP id too."""
        error = ICMP(data)
        if IPerror not in error or error[IPerror].dst != self.target:
            return None
        probe = self._quoted(data)
        if len(data) < _LEAST_ERROR_BYTES + BODY.size:
            probe = self._probes.get(error[IPerror].id)
        if probe and error.type == _TIME_EXCEEDED:
            return ProbeReply(probe, "expired", sender)
        if probe and (error.type, error.code) == (_UNREACHABLE, _FRAGMENTATION_NEEDED):
            return ProbeReply(probe, "too_big", sender, error.nexthopmtu)
        return None

    def _dissect_v6(self, data: bytes, sender: str) -> ProbeReply | None:
        probe = self._quoted(data)
        if probe and data[0] == _TIME_EXCEEDED_V6:
            return ProbeReply(probe, "expired", sender)
        if probe and data[0] == _TOO_BIG_V6:
            return ProbeReply(probe, "too_big", sender, ICMPv6PacketTooBig(data[:8]).mtu)
        return None

    def _quoted(self, data: bytes) -> Probe | None:
        start = data.find(self.token)
        if start < 0 or len(data) < start + BODY.size:
            return None
        _, _, train, number, _ = BODY.unpack_from(data, start)
        return None if train else self._probes.get(number)
