"""Turns whole columns of a request log into milliseconds and outcomes, and names the cell that will not."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailfault.analysis.arrays import Flags, Floats
from tailfault.errors import BadInput
from tailfault.records import Outcome
from tailfault.workloads.cells import PER_SECOND, BadCell, TimeUnit, require
from tailfault.workloads.trace_columns import Layout, Role
from tailfault.workloads.trace_table import Batch

Codes = NDArray[np.int16]

OUTCOMES = (*(outcome.value for outcome in Outcome), "failed")
"""The last is for a failure whose kind the log does not give."""
OK, TIMEOUT, HTTP_ERROR, FAILED = map(OUTCOMES.index, ("ok", "timeout", "http_error", "failed"))

_LONGEST_MS = 14 * 86_400_000
_YES = re.compile(r"1(?:[.,]0+)?|true|t|yes|y|wahr|vrai|verdadero")
_NO = re.compile(r"0(?:[.,]0+)?|false|f|no|n|falsch|faux|falso")
_WELL = re.compile(r"ok|success(?:ful)?|succeeded|pass(?:ed)?|completed?|done")
_BADLY = re.compile(r"ko|nok|err|.*(?:fail|error|refused|reset|abort|cancel).*")
_TIMED_OUT = re.compile(r"time[d _-]*out|deadline exceeded")
_NOTHING = r"(?i)^(?:|-|na|n/a|#n/a|nan|null|none)$"
_SPACES = r"[' \x{a0}\x{202f}\x{2019}]"


@dataclass(frozen=True)
class Sheet:
    """A batch of cells that knows where it came from."""

    path: Path
    layout: Layout
    batch: Batch

    def __contains__(self, role: Role) -> bool:
        return role in self.batch.cells

    def __len__(self) -> int:
        return len(self.batch.lines)

    def text(self, role: Role) -> pa.Array:
        """Empty where the file lacks the column."""
        if role not in self:
            return pa.repeat("", len(self))
        with self.reading(role) as cells:
            return cells.cast(pa.string()).fill_null("")

    def matching(self, role: Role, pattern: str) -> Flags:
        return each_distinct(self.text(role), lambda word: bool(re.search(pattern, word))).astype(bool)

    def only(self, rows: Flags) -> "Sheet":
        cells = {role: column.filter(pa.array(rows)) for role, column in self.batch.cells.items()}
        return Sheet(self.path, self.layout, Batch(self.batch.lines[rows], cells))

    def after(self, earlier: "Sheet") -> "Sheet":
        cells = {
            role: pa.concat_arrays([earlier.batch.cells[role], column])
            for role, column in self.batch.cells.items()
        }
        return Sheet(self.path, self.layout, Batch(np.append(earlier.batch.lines, self.batch.lines), cells))

    @contextmanager
    def reading(self, role: Role) -> Iterator[pa.Array]:
        cells, name = self.batch.cells[role], self.layout[role]
        try:
            yield cells
        except BadCell as bad:
            cell = cells[bad.row].as_py()
            empty = cell in ("", None)
            problem = "is empty; fill it in or remove the row" if empty else f'"{cell!s:.60}" {bad.cause}'
            raise BadInput(f"{self.path}:{self.batch.lines[bad.row]}: {name} {problem}") from bad
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise BadInput(
                f"{self.path}: {name} holds {cells.type}, which cannot be read as {role}"
            ) from error

    def milliseconds(self, role: Role, unit: TimeUnit, needed: Flags | None = None) -> Floats:
        """NaN where a row that is not `needed` gives no time, as failures often do."""
        with self.reading(role) as cells:
            if pa.types.is_duration(cells.type):
                cells, unit = cells.cast(pa.int64()), cells.type.unit
            ms = numbers_in(cells) * (1000 / PER_SECOND[unit])
            known = np.isfinite(ms) & (ms >= 0)
            if needed is not None:
                require(known | ~needed, "is not a length of time, which a request that succeeded must have")
            require(~known | (ms < _LONGEST_MS), f"is weeks long if it is in {unit}; check its unit")
            return np.where(known, ms, np.nan)

    def statuses(self) -> Codes:
        """0 where there is no HTTP status."""
        return each_distinct(self.text("status"), _status)

    def outcomes(self, role: Role) -> Codes:
        """By one column. A failure's kind comes from the status and the error, where the log has them."""
        words = self.text(role)
        with self.reading(role):
            codes = each_distinct(words, lambda word: _OUTCOME_BY[role](word.strip().lower()))
            require(codes >= 0, "does not say whether the request succeeded; write true or false")
        if (unexplained := codes == FAILED).any():
            codes[unexplained & self.matching("error", f"(?i){_TIMED_OUT.pattern}")] = TIMEOUT
            codes[unexplained & (self.statuses() >= 400)] = HTTP_ERROR
        return codes


def each_distinct(words: pa.Array, meaning: Callable[[str], int]) -> Codes:
    """Python sees each distinct word once, however many rows hold it."""
    encoded = words.dictionary_encode()
    meanings = np.array([meaning(word) for word in encoded.dictionary.to_pylist()], np.int16)
    codes: Codes = meanings[np.asarray(encoded.indices)]
    return codes


def name_key(name: str) -> str:
    """Equal for names that differ only in letter case, or in how their letters are encoded."""
    return unicodedata.normalize("NFKC", name).casefold()


def _status(word: str) -> int:
    match = re.match(r"([1-5]\d\d)(?:[.,]0+)?(?: |$)", word)
    return int(match[1]) if match else 0


def _by_word(word: str) -> int:
    if word in OUTCOMES:
        return OUTCOMES.index(word)
    if status := _status(word):
        return OK if 200 <= status < 400 else HTTP_ERROR
    if _YES.fullmatch(word) or _WELL.fullmatch(word):
        return OK
    if _TIMED_OUT.search(word):
        return TIMEOUT
    return FAILED if _NO.fullmatch(word) or _BADLY.fullmatch(word) else -1


def _by_status(word: str) -> int:
    # Tools write nothing, 0 or -1 for a request that got no answer.
    return FAILED if word == "-1" or re.match(_NOTHING, word) else _by_word(word)


def _by_failed(word: str) -> int:
    return FAILED if _YES.fullmatch(word) else OK if _NO.fullmatch(word) else -1


def _by_error(word: str) -> int:
    return OK if re.match(_NOTHING, word) or _NO.fullmatch(word) else FAILED


_OUTCOME_BY: dict[Role, Callable[[str], int]] = {
    "ok": _by_word,
    "outcome": _by_word,
    "failed": _by_failed,
    "status": _by_status,
    "error": _by_error,
}


def numbers_in(cells: pa.Array) -> Floats:
    if cells.type != pa.string():
        return _floats(cells)
    try:
        cells[:1].cast(pa.float64())  # a cast that fails is slow, so one cell goes first
        numbers = _floats(cells)
    except pa.ArrowInvalid:
        numbers = _floats(_respelled(cells))
    # Among whole numbers under 1,000, a spreadsheet's 1,250 would pass for 1.25.
    whole = numbers == np.floor(numbers)
    if not whole.all() and np.mean(whole & (numbers >= 10) & (numbers < 1000)) > 0.1:
        grouped = np.asarray(pc.match_substring_regex(cells, r"^[1-9]\d{0,2}[.,]\d{3}$").fill_null(False))
        if (grouped | whole | np.isnan(numbers)).all():
            require(~grouped | whole, "may have a mark between its thousands; write numbers without one")
    return numbers


def _respelled(cells: pa.Array) -> pa.Array:
    """Without marks between thousands where they can be nothing else, and with a point for a comma."""
    cells = pc.if_else(pc.match_substring_regex(cells, _NOTHING), "nan", cells)
    cells = pc.replace_substring_regex(cells, rf"(\d){_SPACES}(\d{{3}})", r"\1\2")
    for mark, point in (",.", ".,"):
        grouped = pc.match_substring_regex(cells, rf"^\d{{1,3}}(?:[{mark}]\d{{3}})+[{point}]\d+$")
        cells = pc.if_else(grouped, pc.replace_substring(cells, mark, ""), cells)
    commas, points = (np.asarray(pc.match_substring(cells, mark).fill_null(False)) for mark in ",.")
    if commas.any() and points.any():
        rarer = commas if commas.sum() < points.sum() else points
        require(~rarer, "differs from other rows in its decimal mark; write numbers as 1234.5")
    cells = pc.replace_substring(cells, ",", ".")
    number = r"(?i)^[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)$"
    require(pc.match_substring_regex(cells, number).fill_null(True), "is not a number, such as 12.5")
    return cells


def _floats(cells: pa.Array) -> Floats:
    numbers: Floats = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return numbers
