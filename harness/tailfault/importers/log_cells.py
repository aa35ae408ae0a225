"""Turns whole columns of a request log into milliseconds and outcomes, and names the cell that will not."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailfault.analysis.stats.arrays import Flags, Floats
from tailfault.errors import BadInput
from tailfault.importers.log_columns import kind_of
from tailfault.inputs.cells import NOTHING, PER_SECOND, BadCell, TimeUnit, numbers_in, require
from tailfault.inputs.columns import Layout, Role
from tailfault.inputs.tables import Batch
from tailfault.records import Outcome

Codes = NDArray[np.int16]

OUTCOMES = (*(outcome.value for outcome in Outcome), "failed")
"""The last is for a failure whose kind the log does not give."""
OK, TIMEOUT, HTTP_ERROR, FAILED = map(OUTCOMES.index, ("ok", "timeout", "http_error", "failed"))

_LONGEST_MS = 14 * 86_400_000
_MAYBE_GROUPED = r"^[1-9]\d{0,2}([.,])\d{3}$"
_YES = re.compile(r"1(?:[.,]0+)?|true|t|yes|y|wahr|vrai|verdadero")
_NO = re.compile(r"0(?:[.,]0+)?|false|f|no|n|falsch|faux|falso")
_WELL = re.compile(r"ok|success(?:ful)?|succeeded|pass(?:ed)?|completed?|done")
_BADLY = re.compile(r"ko|nok|err|.*(?:fail|error|refused|reset|abort|cancel).*")
_TIMED_OUT = re.compile(r"time[d _-]*out|deadline[ _]?exceeded")
_NO_ERROR = re.compile(r"no[ _-]?errors?|<?nil>?|undefined|\[\]|\{\}")
_LONGEST_STATE = 40


@dataclass(frozen=True)
class Sheet:
    """A batch of cells that knows where it came from."""

    path: Path
    layout: Layout
    batch: Batch
    delimiter: str = ""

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
        return replace(self, batch=Batch(self.batch.lines[rows], cells))

    def after(self, earlier: "Sheet") -> "Sheet":
        cells = {
            role: pa.concat_arrays([earlier.batch.cells[role], column])
            for role, column in self.batch.cells.items()
        }
        return replace(self, batch=Batch(np.append(earlier.batch.lines, self.batch.lines), cells))

    @contextmanager
    def reading(self, role: Role) -> Iterator[pa.Array]:
        cells, name = self.batch.cells[role], self.layout[role]
        try:
            yield cells
        except BadCell as bad:
            cell = cells[bad.row].as_py()
            empty = cell in ("", None)
            problem = "is empty; fill it in or remove the row" if empty else f'"{cell!s:.60}" {bad.cause}'
            raise BadInput(f"{self.path}:{self.batch.lines[bad.row]}: {name:.60} {problem}") from bad
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise BadInput(
                f"{self.path}: {name:.60} holds {cells.type}, which cannot be read as {role}"
            ) from error

    def numbers(self, cells: pa.Array) -> Floats:
        """Raises BadCell. Where every cell reads like 1,250, only the rest of the file shows what that is."""
        numbers = numbers_in(cells)
        if cells.type != pa.string() or not (numbers < 1000).any() or (numbers >= 1000).any():
            return numbers
        first = cells[int(np.argmax(numbers < 1000))].as_py()
        if (found := re.match(_MAYBE_GROUPED, first)) and self._has_another_decimal_mark(found[1]):
            grouped = np.asarray(pc.match_substring_regex(cells, _MAYBE_GROUPED).fill_null(False))
            if (grouped | np.isnan(numbers)).all():
                require(~grouped, "may have a mark between its thousands; write numbers as 1234.5")
        return numbers

    def _has_another_decimal_mark(self, mark: str) -> bool:
        if self.delimiter == ",":
            return mark == ","
        other = "." if mark == "," else ","
        decimal = rf"^\d+[{other}](?:\d\d?|\d{{4,}})$"
        texts = (cells for cells in self.batch.cells.values() if cells.type == pa.string())
        return any(pc.any(pc.match_substring_regex(cells, decimal)).as_py() for cells in texts)

    def milliseconds(self, role: Role, unit: TimeUnit, needed: Flags | None = None) -> Floats:
        """NaN where a row that is not `needed` gives no time, as failures often do."""
        with self.reading(role) as cells:
            if pa.types.is_duration(cells.type):
                cells, unit = cells.cast(pa.int64()), cells.type.unit
            ms = self.numbers(cells) * (1000 / PER_SECOND[unit])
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
        words, meaning = self.text(role), _OUTCOME_BY[kind_of(role)]
        with self.reading(role):
            codes = each_distinct(words, lambda word: meaning(word.strip().lower()))
            require(codes >= 0, "does not say whether the request succeeded; write true or false")
        if (unexplained := codes == FAILED).any():
            for error in (each for each in self.layout if kind_of(each) == "error"):
                codes[unexplained & self.matching(error, f"(?i){_TIMED_OUT.pattern}")] = TIMEOUT
                codes[unexplained & self.matching(error, r"^[45]\d\d\b")] = HTTP_ERROR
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
    return FAILED if word == "-1" or re.match(NOTHING, word) else _by_word(word)


def _by_failed(word: str) -> int:
    return FAILED if _YES.fullmatch(word) else OK if _NO.fullmatch(word) else -1


def _by_error(word: str) -> int:
    is_blank = re.match(NOTHING, word) or _NO.fullmatch(word) or _NO_ERROR.fullmatch(word)
    return OK if is_blank or _WELL.fullmatch(word) or 200 <= _status(word) < 400 else FAILED


def _by_timeout(word: str) -> int:
    return OK if _by_error(word) == OK else TIMEOUT


def _by_state(word: str) -> int:
    """Only what plainly names a failure is one: such a column has other words too, or an answer."""
    if _status(word) >= 400:
        return HTTP_ERROR
    if len(word) > _LONGEST_STATE or _NO_ERROR.fullmatch(word):
        return OK
    return TIMEOUT if _TIMED_OUT.search(word) else FAILED if _BADLY.fullmatch(word) else OK


def _by_unsure_error(word: str) -> int:
    """A number there may be a count, a score or a setting."""
    return _by_state(word) if re.match(r"[-+]?[.\d]", word) else _by_error(word)


_OUTCOME_BY: dict[Role, Callable[[str], int]] = {
    "ok": _by_word,
    "outcome": _by_word,
    "failed": _by_failed,
    "status": _by_status,
    "error": _by_error,
    "timeout": _by_timeout,
    "state": _by_state,
    "unsure-error": _by_unsure_error,
    "unsure-state": _by_state,
}
