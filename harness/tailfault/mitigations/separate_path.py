"""To be written."""

from tailfault.mitigations.mitigation import Mitigation


class SeparatePath(Mitigation):
    kind: str = "separate_path"
