"""Turns a column of cells into numbers, however a spreadsheet has spelled them.

A comma or a point may mark decimals or thousands, and to mistake one for the other is a thousandfold error.
So a cell such as 1,250 is refused wherever the cells around it suggest that it is grouped.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailfault.inputs.cells import NOTHING, Batch, Floats, matching, require

NOT_A_TIME = "is not a time; write one such as 2023-11-16 18:17:03.979, or a number of seconds"

_THOUSANDS = r"[,.' \x{a0}\x{202f}\x{2019}]"
_SPACES = r"[' \x{a0}\x{202f}\x{2019}]"
_MAYBE_GROUPED = r"^[1-9]\d{0,2}([.,])\d{3}$"
_NUMBER = r"\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_SEEMS_GROUPED = "may have a mark between its thousands; write numbers without one"
_NOT_A_COUNT = "is not a whole number of tokens"


def read_numbers(cells: pa.Array, *, trust_points: bool = False, among: Batch | None = None) -> Floats:
    """NaN where a cell has no value. Raises BadCell.

    With `trust_points`, 1.250 is never taken for a grouped 1250. `among` is the batch that the cells are of:
    where all of them read like 1,250, only its other columns show what that is.
    """
    if cells.type != pa.string():
        return as_floats(cells)
    if (numbers := _if_plain(cells)) is None:
        numbers = as_floats(_respelled(cells))
    # Among whole numbers under 1,000, a spreadsheet's 1,250 would pass for 1.25.
    whole = numbers == np.floor(numbers)
    if not (trust_points or whole.all()) and np.mean(whole & (numbers >= 10) & (numbers < 1000)) > 0.1:
        grouped = matching(cells, _MAYBE_GROUPED)
        if (grouped | whole | np.isnan(numbers)).all():
            require(~grouped | whole, _SEEMS_GROUPED)
    if among is not None and (numbers < 1000).any() and not (numbers >= 1000).any():
        first = re.match(_MAYBE_GROUPED, cells[int(np.argmax(numbers < 1000))].as_py())
        if first and _has_another_decimal_mark(among, first[1]):
            grouped = matching(cells, _MAYBE_GROUPED)
            if (grouped | np.isnan(numbers)).all():
                require(~grouped, "may have a mark between its thousands; write numbers as 1234.5")
    return numbers


def _has_another_decimal_mark(batch: Batch, mark: str) -> bool:
    if batch.delimiter == ",":
        return mark == ","
    other = "." if mark == "," else ","
    decimal = rf"^\d+[{other}](?:\d\d?|\d{{4,}})$"
    return any(matching(cells, decimal).any() for cells in batch.cells.values() if cells.type == pa.string())


def _respelled(cells: pa.Array) -> pa.Array:
    """As Arrow reads numbers: with a point for a comma."""
    cells = _ungrouped(pc.if_else(pc.match_substring_regex(cells, NOTHING), "nan", cells))
    commas, points = (np.asarray(pc.match_substring(cells, mark).fill_null(False)) for mark in ",.")
    beside_plain = commas.any() and (points.any() or matching(cells, r"^[1-9]\d{1,2}$").any())
    if beside_plain and matching(cells, _MAYBE_GROUPED)[commas].all():
        require(~commas, _SEEMS_GROUPED)
    if commas.any() and points.any():
        rarer = commas if commas.sum() < points.sum() else points
        require(~rarer, "differs from other rows in its decimal mark; write numbers as 1234.5")
    cells = pc.replace_substring(cells, ",", ".")
    number = r"(?i)^[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)$"
    require(pc.match_substring_regex(cells, number).fill_null(True), "is not a number, such as 12.5")
    return cells


def _ungrouped(cells: pa.Array) -> pa.Array:
    """Without marks between thousands, where they can be nothing else."""
    cells = pc.replace_substring_regex(cells, rf"(\d){_SPACES}(\d{{3}})", r"\1\2")
    for mark, point in (",.", ".,"):
        grouped = pc.match_substring_regex(cells, rf"^\d{{1,3}}(?:[{mark}]\d{{3}})+[{point}]\d+$")
        cells = pc.if_else(grouped, pc.replace_substring(cells, mark, ""), cells)
    return cells


def read_counts(cells: pa.Array, highest: int) -> NDArray[np.int32]:
    """Whole numbers of tokens. Raises BadCell."""
    require(cells.is_valid(), _NOT_A_COUNT)
    if cells.type == pa.string() and not pc.all(pc.ascii_is_decimal(cells)).as_py():
        # A count is whole, so a mark before three digits can only separate thousands.
        grouped = pc.match_substring_regex(cells, rf"^[1-9]\d{{0,2}}(?:{_THOUSANDS}\d{{3}})+(?:[.,]00?)?$")
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, r"[.,]00?$|\D", ""), cells)
        require(pc.match_substring_regex(cells, rf"^\+?{_NUMBER}$"), _NOT_A_COUNT)
        cells = pc.replace_substring(cells, ",", ".")
    counts = as_floats(cells)
    require((counts == np.floor(counts)) & (counts >= 0), _NOT_A_COUNT)
    require(counts <= highest, f"is over the limit of {highest:,} tokens")
    return counts.astype(np.int32)


def is_a_number(cell: pa.Array) -> bool:
    """Of an array of one cell."""
    plain = _ungrouped(cell) if cell.type == pa.string() else cell
    return bool(re.fullmatch(rf"-?{_NUMBER}", str(plain[0].as_py()), re.ASCII))


def read_numeric_times(cells: pa.Array, previous: float) -> Floats:
    """Times that are numbers, in any unit. `previous` is the one before these cells. Raises BadCell."""
    if (numbers := _if_plain(cells)) is None:
        cells = _ungrouped(cells)
        is_number = pc.match_substring_regex(cells, rf"^-?{_NUMBER}$")
        require(is_number, "is not a number, as the first row's time is")
        numbers = as_floats(pc.replace_substring(cells, ",", "."))
    require(np.abs(numbers) < 1e19, NOT_A_TIME)
    if cells.type == pa.string() and not _in_order(previous, numbers):
        # After 999, a spreadsheet may write 1,000, which would pass for 1.
        grouped = matching(cells, _MAYBE_GROUPED)
        if _in_order(previous, np.where(grouped, numbers * 1000, numbers)):
            require(~grouped, "seems to have a mark between its thousands; write times without one")
    return numbers


def _in_order(previous: float, numbers: Floats) -> bool:
    return bool((np.diff(numbers, prepend=previous) >= 0).all())


def as_floats(cells: pa.Array) -> Floats:
    """For cells that are spelled as Arrow reads them. Raises ArrowInvalid."""
    return np.asarray(cells.cast(pa.float64(), safe=False))


def _if_plain(cells: pa.Array) -> Floats | None:
    try:
        cells[:1].cast(pa.float64())  # a cast that fails is slow, so one cell goes first
        return as_floats(cells)
    except pa.ArrowInvalid:
        return None
