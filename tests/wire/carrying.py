"""For tests that what a fault or a mitigation plans reaches an agent unchanged."""

from tailfault.agent.messages import Prepare
from tailfault.wire.codec import by_type, decode, encode, parse


def as_an_agent_gets(step):
    order = Prepare("token", 1, 4.0, False, [step], {}, [], {}, [])
    return decode(parse(encode(order)), by_type([Prepare])).steps[0]
