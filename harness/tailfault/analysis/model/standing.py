"""Where a run stands while it is going. It steers the schedule and fills the live table, and is not saved."""

from typing import Literal

from tailfault.analysis.model.findings import Comparison
from tailfault.analysis.model.measurements import ResultModel
from tailfault.analysis.model.summary import Attribution


class ConditionStanding(ResultModel):
    state: Literal["open", "decided", "hopeless"]
    """`hopeless`: something about it is not decided, and no more blocks would help."""
    row: Attribution | Comparison | None = None
    """Its worst so far; None for the control."""
    waits_for: str = ""
    """A few words, if it is open."""
    blocks_left: int = 0
    """A guess. In a run with no blocks, seconds."""
    needs: tuple[str, ...] = ()
    """The conditions that must play beside it, other than the controls."""
    recovery_s: float = 0
    """How long after its window the service is seen to be still harmed."""
    recovered: bool = True
    """Else `recovery_s` is only the least that it takes."""


class Standing(ResultModel):
    horizon_s: float
    """It speaks of the run up to here."""
    conditions: dict[str, ConditionStanding]
