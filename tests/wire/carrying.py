"""For tests that what the controller plans reaches a child unchanged."""

from tailfault.agent.changes import Step
from tailfault.wire.codec import by_type, decode, encode, parse
from tailfault.wire.messages import Message
from tailfault.workloads.script import Script


class Parcel(Message):
    content: Step | Script


def across_the_wire(step_or_script):
    return decode(parse(encode(Parcel(step_or_script))), by_type([Parcel])).content
