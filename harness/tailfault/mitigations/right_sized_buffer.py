"""The bottleneck's buffer set to a chosen depth: shorter waits, paid for with drops."""

from dataclasses import replace

from tailfault.agent.changes import Discipline
from tailfault.mitigations.at_bottleneck import AtBottleneck, Buffer, Depth
from tailfault.mitigations.mitigation import Situation


class RightSizedBuffer(AtBottleneck):
    kind: str = "right_sized_buffer"
    buffer: Buffer = Depth(time_s=0.02)
    """The buffer's depth, as a time from 1ms to 1s or a size from 6kB to 100MB. By default, 20ms."""

    def discipline(self, bottleneck: Discipline, situation: Situation) -> Discipline:
        return replace(bottleneck, buffer_s=self.buffer.time_s, buffer_bytes=self.buffer.size_bytes)

    def describe(self, situation: Situation) -> str:
        return f"a buffer of {self.buffer} {self.where(situation)}"
