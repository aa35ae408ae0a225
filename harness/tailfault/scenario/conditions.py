"""What a window can have switched on. Every result is a contrast between two of these."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Condition(NamedTuple):
    name: str
    faults: tuple[str, ...] = ()

    @classmethod
    def of(cls, *faults: str) -> "Condition":
        return cls("+".join(faults), faults)


def switched_on(faults: Iterable[str], pairs: Sequence[tuple[str, str]]) -> list[Condition]:
    """Each fault alone, and then each pair."""
    return [*map(Condition.of, faults), *(Condition.of(*pair) for pair in pairs)]
