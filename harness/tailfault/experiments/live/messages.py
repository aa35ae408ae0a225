"""All that the looker can be told, and all that it says."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tailfault.wire.messages import Message, Order


class StoppingRule(NamedTuple):
    """A caller's own way to tell what is decided, in place of `analysis.standing`."""

    module: str
    """It has a function `standing(run, argument)`, whose `Standing` names every condition of the run."""
    argument: str = ""


class StartLooking(Order[None]):
    folder: str
    rule: StoppingRule | None


class Looked(Message):
    standing: Mapping[str, Any]


class Look(Order[Looked]):
    pass
