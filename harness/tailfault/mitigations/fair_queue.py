"""To be written."""

from tailfault.mitigations.mitigation import Mitigation


class FairQueue(Mitigation):
    kind: str = "fair_queue"
