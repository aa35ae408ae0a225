"""Reads the rows of a series from a table as people save it."""

import functools
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailfault.errors import BadInput
from tailfault.inputs.cells import BadCell, TimeColumn, numbers_in, require
from tailfault.inputs.columns import Layout, Role, plain_name, some_names
from tailfault.inputs.files import InputFile
from tailfault.inputs.series import MAX_ROWS, Column, SeriesTable
from tailfault.inputs.tables import open_table
from tailfault.workloads.traces.trace import naming_the_cell, on_own_clock_ns
from tailfault.workloads.traffic import Times

_TIME = "at_s"


@functools.lru_cache(maxsize=16)
def read_rows(file: InputFile, columns: tuple[Column, ...]) -> SeriesTable:
    table = open_table(file, _Naming(tuple(column.name for column in columns)))
    file.require_few_rows(MAX_ROWS)
    present = [column for column in columns if column.name in table.layout]
    times, rows = TimeColumn(), 0
    parts: dict[str, list[Times]] = {column.name: [] for column in present}
    lines = []
    for batch in table.batches(list(parts)):
        if (rows := rows + len(batch.lines)) > MAX_ROWS:
            raise BadInput(f"{file.path}: this series is over the limit of {MAX_ROWS:,} rows; split it")
        lines.append(batch.lines)
        with naming_the_cell(table, batch, "time") as cells:
            times.add(cells)
        for column in present:
            with naming_the_cell(table, batch, column.name) as cells:
                parts[column.name].append(_values(cells, column))
    if not rows:
        raise BadInput(f"{file.path}: this series has a header and no rows")
    try:
        clock = times.clock("s", "s")
    except BadCell as bad:
        raise BadInput(f"{file.path}:{np.concatenate(lines)[bad.row]}: {_TIME} {bad.cause}") from bad
    order = np.argsort(clock.at_ns, kind="stable")
    at_s = (clock.at_ns[order] + on_own_clock_ns(clock)) / 1e9
    return SeriesTable(at_s, {name: np.concatenate(each)[order] for name, each in parts.items()})


def _values(cells: pa.Array, column: Column) -> Times:
    numbers = numbers_in(cells, trust_points=True)
    require(~(numbers < 0), "is below zero")
    require(~(numbers > column.highest), f"is over {column.highest:,.10g}; {column.advice}")
    return numbers


class _Naming(NamedTuple):
    wanted: tuple[str, ...]

    def matches(self, names: list[str]) -> dict[Role, list[str]]:
        patterns = {"time": "ats|times|seconds"} | {name: plain_name(name) for name in self.wanted}
        found = {
            role: [name for name in names if re.fullmatch(pattern, plain_name(name))]
            for role, pattern in patterns.items()
        }
        return {role: each for role, each in found.items() if each}

    def layout(self, names: list[str], place: str) -> Layout:
        found = self.matches(names)
        if "time" not in found or len(found) < 2:
            has = f"has {', '.join(some_names(names))}" if any(names) else "is empty"
            raise BadInput(
                f"{place}: a series needs the columns {_TIME} and {' or '.join(self.wanted)}, and this {has}"
            )
        for name, *others in found.values():
            if others:
                raise BadInput(f"{place}: {name} and {others[0]} name the same column; remove one")
        return {role: each[0] for role, each in found.items()}
