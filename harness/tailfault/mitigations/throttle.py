"""To be written."""

from tailfault.mitigations.mitigation import Mitigation


class Throttle(Mitigation):
    kind: str = "throttle"
