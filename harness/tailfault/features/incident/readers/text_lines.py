"""A text file from an incident, a line at a time, and the limits that all its readers keep to."""

import re
from collections.abc import Iterator
from pathlib import Path

from tailfault.errors import BadInput
from tailfault.inputs.files import InputFile

MAX_TEXT_BYTES = 500_000_000
MAX_LINES = 10_000_000
MAX_READINGS = 2_000_000
MAX_SERIES = 100
LINE_CHARACTERS = 1_000
"""No pattern sees more of a log's line than this, which bounds the time that one can take."""
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")


def numbered_lines(file: InputFile) -> Iterator[tuple[int, str]]:
    file.require_few_rows(MAX_LINES)
    for piece in file.pieces():
        yield from enumerate(plain_text(piece.text).split("\n")[:-1], piece.first_line)


def plain_text(data: bytes) -> str:
    """Without a terminal's colours, or the unbreakable spaces that text gains in a chat or a wiki."""
    return _COLOUR.sub("", data.decode()).replace("\u00a0", " ")


def require_room(readings: int, place: Path | str) -> None:
    if readings > MAX_READINGS:
        raise BadInput(
            f"{place}: this is over the limit of {MAX_READINGS:,} readings; cut it to the incident"
        )


def require_few_series(count: int, place: Path | str) -> None:
    if count > MAX_SERIES:
        raise BadInput(f"{place}: this is over the limit of {MAX_SERIES} series; keep those of one path")
