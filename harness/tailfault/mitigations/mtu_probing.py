"""To be written."""

from tailfault.mitigations.mitigation import Mitigation


class MtuProbing(Mitigation):
    kind: str = "mtu_probing"
