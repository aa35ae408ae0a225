"""To be written."""

from tailfault.mitigations.mitigation import Mitigation


class Hedge(Mitigation):
    kind: str = "hedge"
