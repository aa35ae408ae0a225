"""One line of the table that `make bench` prints."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    measure: str
    figure: str
    """What was measured, with its unit, and the peers' figures where there are any."""
    target: str
    met: bool | None
    """None where something that the target needs could not be measured."""
    detail: tuple[str, ...] = ()
    """Lines that say what is behind the figure."""
