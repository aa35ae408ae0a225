"""To be written."""

from tailfault.mitigations.mitigation import Mitigation


class RightSizedBuffer(Mitigation):
    kind: str = "right_sized_buffer"
