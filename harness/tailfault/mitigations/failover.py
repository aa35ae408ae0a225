"""To be written."""

from tailfault.mitigations.mitigation import Mitigation


class Failover(Mitigation):
    kind: str = "failover"
