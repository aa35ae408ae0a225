"""What the agent's loop does with an order that it cannot use."""

import contextlib

import pytest

from tailfault.agent.messages import Healed, Hello, StartSteps
from tailfault.nodes.node import OBSERVER, LocalNode
from tailfault.wire.messages import Order


class Garbled(Order[None], type=Hello.TYPE):
    extra: int


@pytest.mark.parametrize(
    ("order", "complaint"),
    [
        (StartSteps(0.0), 'the type "StartSteps", and not one of Hello'),
        (Garbled(1), '"Hello" message is malformed'),
    ],
)
def test_it_heals_ends_and_says_why(order, complaint):
    with contextlib.closing(LocalNode().start("the observer", OBSERVER)) as child:
        child.send(order)

        assert child.expect(Healed) == Healed("it failed", [])
        assert child.process.wait(20) == 1
        assert complaint in child.exit_reason()
