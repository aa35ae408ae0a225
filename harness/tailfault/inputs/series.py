"""Numbers over time, such as a delay or a round trip each second. Arrow loads only when a file is read."""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailfault.errors import BadInput
from tailfault.inputs.columns import Naming, Role, exactly, some_names
from tailfault.inputs.files import InputFile, require_within

Values = NDArray[np.float64]

MAX_BYTES = 200_000_000
MAX_ROWS = 2_000_000


class Column(NamedTuple):
    name: str
    highest: float
    advice: str
    """For a value above the highest."""


@dataclass(frozen=True, eq=False)
class SeriesTable:
    """In order of time. Dates count from the earliest row, and plain seconds are as written."""

    at_s: Values
    values: dict[str, Values]
    """Each column that the file has. NaN is an empty cell."""


def read_series(path: Path, columns: tuple[Column, ...]) -> SeriesTable:
    """The file has `at_s` and at least one of the columns. Raises BadInput."""
    return _read_series(InputFile.at(path, MAX_BYTES, unpack=True), columns)


@functools.lru_cache(maxsize=16)
def _read_series(file: InputFile, columns: tuple[Column, ...]) -> SeriesTable:
    from tailfault.inputs.cells import BadCell, require
    from tailfault.inputs.numbers import read_numbers
    from tailfault.inputs.tables import open_table
    from tailfault.inputs.time_column import TimeColumn

    roles = {"time": ("ats|times|seconds",)} | exactly(**{column.name: column.name for column in columns})
    table = open_table(file, _SeriesNaming(roles))
    file.require_few_rows(MAX_ROWS)
    parts: dict[Column, list[Values]] = {column: [] for column in columns if column.name in table.layout}
    time_column, lines, rows = TimeColumn(), [], 0
    for batch in table.batches():
        rows += len(batch)
        require_within(MAX_ROWS, rows, "rows", file.path, "this series")
        lines.append(batch.lines)
        with batch.reading("time") as cells:
            time_column.add(cells)
        for column, values in parts.items():
            with batch.reading(column.name) as cells:
                numbers = read_numbers(cells, trust_points=True)
                require(~(numbers < 0), "is below zero")
                require(~(numbers > column.highest), f"is over {column.highest:,.10g}; {column.advice}")
            values.append(numbers)
    if not rows:
        raise BadInput(f"{file.path}: this series has a header and no rows")
    try:
        times = time_column.finish("s")
    except BadCell as bad:
        raise BadInput(f"{file.path}:{np.concatenate(lines)[bad.row]}: at_s {bad.cause}") from bad
    order = np.argsort(times.at_ns, kind="stable")
    at_s = (times.at_ns[order] + times.lead_ns) / 1e9
    return SeriesTable(at_s, {column.name: np.concatenate(each)[order] for column, each in parts.items()})


class _SeriesNaming(Naming):
    def _missing(self, found: Collection[Role], names: list[str]) -> str | None:
        if "time" in found and len(found) > 1:
            return None
        values = " or ".join(role for role in self.roles if role != "time")
        has = f"has {', '.join(some_names(names))}" if any(names) else "is empty"
        return f"a series needs the columns at_s and {values}, and this {has}"

    def _ambiguous(self, role: Role, rivals: list[str]) -> str:
        return f"{rivals[0]} and {rivals[1]} name the same column; remove one"
