"""Numbers over time, such as a delay or a round trip each second. Arrow loads only when a file is read."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tailfault.inputs.files import InputFile
from tailfault.workloads.traffic import Times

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

    at_s: Times
    values: dict[str, Times]
    """Each column that the file has. NaN is an empty cell."""


def read_series(path: Path, columns: tuple[Column, ...]) -> SeriesTable:
    """The file has `at_s` and at least one of the columns. Raises BadInput."""
    from tailfault.inputs.series_rows import read_rows

    return read_rows(InputFile.at(path, MAX_BYTES, unpack=True), columns)
