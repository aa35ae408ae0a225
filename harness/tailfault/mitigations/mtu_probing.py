"""Packetization-layer MTU probing (RFC 4821): TCP finds the path's MTU by itself, with no ICMP."""

from pydantic import Field

from tailfault.agent.changes import Sysctl
from tailfault.faults.fault import Timed
from tailfault.mitigations.at_senders import AtSenders
from tailfault.mitigations.mitigation import Situation


class MtuProbing(AtSenders):
    kind: str = "mtu_probing"
    always: bool = False
    """`false` probes once a black hole is suspected (`tcp_mtu_probing=1`), and `true` probes on every
    connection (2)."""
    base_mss: int = Field(default=1024, ge=256, le=65_495)
    """The segment size from which probing starts (`tcp_base_mss`)."""

    def changes(self, situation: Situation) -> list[Timed]:
        settings = [
            Sysctl("net.ipv4.tcp_base_mss", self.base_mss),
            Sysctl("net.ipv4.tcp_mtu_probing", 2 if self.always else 1, is_the_remedy=True),
        ]
        return [
            Timed(node, each, 0, situation.window_s) for node in self.senders(situation) for each in settings
        ]

    def describe(self, situation: Situation) -> str:
        how = (
            f"new connections start at MSS {self.base_mss} and probe upwards"
            if self.always
            else f"a connection falls back on MSS {self.base_mss} after about 3 s of timeouts"
        )
        return (
            f"on {' and '.join(self.senders(situation))}, {how}; one that has found its size keeps it"
            " after the window, which can make the fault look milder in later ones"
        )
