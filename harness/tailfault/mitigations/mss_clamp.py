"""To be written."""

from tailfault.mitigations.mitigation import Mitigation


class MssClamp(Mitigation):
    kind: str = "mss_clamp"
