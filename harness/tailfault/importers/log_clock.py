"""What a file's times count from, and how the times of two files are laid side by side."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from tailfault.errors import BadInput
from tailfault.inputs.cells import BadCell, Clock, TimeColumn
from tailfault.inputs.columns import unit_in_name

_EARLIEST_DATE_NS, _LATEST_DATE_NS = 10**17, 2**63  # the years 1973 and 2262


@dataclass(frozen=True)
class TimeZero:
    """The moment at which a file's seconds are 0."""

    basis: Literal["utc", "local", "relative"]
    """`local` is a date that names no zone, and `relative` a count from an unsaid moment."""
    ns: int

    @classmethod
    def of(cls, clock: Clock) -> "TimeZero":
        if clock.zoned is not None:
            return cls("utc" if clock.zoned else "local", clock.earliest_ns)
        is_date = _EARLIEST_DATE_NS <= clock.earliest_ns < _LATEST_DATE_NS
        return cls("utc" if is_date else "relative", clock.earliest_ns)

    def later(self, seconds: float) -> "TimeZero":
        return TimeZero(self.basis, self.ns + round(seconds * 1e6) * 1000)

    def date(self) -> datetime | None:
        if self.basis == "relative":
            return None
        epoch = datetime(1970, 1, 1, tzinfo=UTC if self.basis == "utc" else None)
        return epoch + timedelta(microseconds=self.ns // 1000)

    def __str__(self) -> str:
        date = self.date()
        return date.isoformat(timespec="seconds") if date else f"{self.ns / 1e9:.10g} s"


def finish_times(times: TimeColumn, path: Path, name: str) -> tuple[Clock, list[str]]:
    """The column's times, and a note on whatever had to be assumed."""
    try:
        clock = times.clock(unit_in_name(name), "s")
    except BadCell as bad:
        cause = bad.cause.replace("set `time_unit`", f"call the column {name}_s")
        raise BadInput(f"{path}: a time under {name} {cause}") from bad
    assumed = f"The dates in {path.name} are read with the day before the month."
    return clock, [assumed] if clock.day_first_assumed else []
