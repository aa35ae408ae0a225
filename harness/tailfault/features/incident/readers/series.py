"""CSV series of round trip, loss or rate: people's own, flent's, and Grafana's exports old and new."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailfault.analysis.stats.arrays import Flags, Floats
from tailfault.errors import BadInput
from tailfault.features.incident.evidence import (
    FileEvidence,
    Hints,
    MeasuredSeries,
    Quantity,
    require_few_readings,
    require_few_series,
)
from tailfault.features.incident.readers import quantities
from tailfault.features.incident.readers.quantities import OF_A_PATH, NameMeaning, meaning_of
from tailfault.importers import plain_log
from tailfault.inputs.cells import NOTHING, BadCell, Batch, matching, require
from tailfault.inputs.columns import UNIT, Naming, Role, exactly, kind_of, plain_name
from tailfault.inputs.files import InputFile
from tailfault.inputs.log_lines import zone_notes
from tailfault.inputs.numbers import read_numbers
from tailfault.inputs.tables import Header, LooseCsvTable
from tailfault.inputs.time_column import TimeColumn
from tailfault.inputs.times import LocalTimes
from tailfault.wording import counted

_TIME = (
    r"(?:unix|epoch|local|utc|sample)?(?:time(?:stamp)?|date(?:time)?|ts|t|at|epoch|unix|elapsed|seconds)"
    rf"(?:utc|local|iso|unix|epoch)?{UNIT}"
)
_KEYS = Naming(
    {
        "time": (_TIME,),
        "sequence": ("(?:icmp)?seq(?:uence)?(?:no|num|number)?",),
        "series": ("series|metric|host|target|instance",),
    }
)
_DAY_AND_TIME = Naming(exactly(day="date", time="time"))
_OF_REQUESTS = ("ok", "outcome", "failed", "status", "error", "timeout", "workload", "ttft")
_LISTS_PACKETS = {"Source", "Destination", "Protocol"}
_FORMATTED = re.compile(r"\d (?:[m\u00b5\u03bcn]?s|[kKMG]?i?[bB]/s)\b")

_LOST = r"(?i)^(?:time[d ]*out|lost|unreachable|\+?inf(?:inity)?|\x{221e})$"
_EMPTY = rf"{NOTHING}|^(?:undefined|no data)$"
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
_ANY_DAY = "2000-01-01"
_WITH_UNIT = r"^(?P<number>.*?\d)[\s\x{a0}\x{202f}]*(?P<unit>[%\pL][\pL/]*)$"
_WRAP = 65_536
_LONGEST_GAP_AT_WRAP = 5_000


@dataclass(frozen=True)
class SeriesHeader:
    """Columns are given by their positions, since two may have the same name."""

    line: int
    delimiter: str
    names: list[str]
    keys: dict[Role, int]
    """The "time", and any "sequence", "series", and "day" where the date has a column of its own."""
    values: tuple[int, ...]


def find_header(top: Sequence[str], hints: Hints) -> SeriesHeader | None:
    """The first line that names a time and something else, unless the table is not one of readings."""
    header = next(filter(None, map(_with_roles, LooseCsvTable.possible_headers(top))), None)
    return header if header and _is_a_series(header, top, hints) else None


def _with_roles(header: Header) -> SeriesHeader | None:
    names = header.names
    found = _KEYS.matches(names)
    if len(day_and_time := _DAY_AND_TIME.matches(names)) == 2:
        found |= day_and_time
    keys = {role: names.index(fitting[0]) for role, fitting in found.items()}
    values = tuple(at for at, name in enumerate(names) if name and at not in keys.values())
    if "time" not in keys or not values:
        return None
    return SeriesHeader(
        header.line, header.delimiter, names[: max(*values, *keys.values()) + 1], keys, values
    )


def _is_a_series(header: SeriesHeader, top: Sequence[str], hints: Hints) -> bool:
    """A time and a latency alone are requests, unless something shows that they are probes."""
    names = [header.names[at][:200] for at in header.values]
    roles = plain_log.COLUMNS.matches(names)
    meanings = filter(None, map(meaning_of, names))
    of_a_path = any(OF_A_PATH.search(name.lower()) for name in names) or any(
        meaning.quantity in ("loss", "bits_per_s") for meaning in meanings
    )
    if set(names) >= _LISTS_PACKETS:
        return False
    if any(kind_of(role) in _OF_REQUESTS for role in roles):
        return of_a_path and ("latency" not in roles or "rtt" in plain_name(roles["latency"][0]))
    from_grafana = "series" in header.keys and plain_name(header.names[header.keys["series"]]) == "series"
    formatted = any(map(_FORMATTED.search, top[header.line : header.line + 20]))
    return of_a_path or from_grafana or formatted or bool(hints.quantity) or "latency" not in roles


@dataclass(frozen=True)
class _Column:
    name: str
    position: str
    """How a label tells it from the others."""
    role: Role
    batch: Batch
    """Its own rows of the table."""
    rows: Flags


def read_series_table(file: InputFile, header: SeriesHeader, hints: Hints) -> FileEvidence:
    table = _read_rows(file, header)
    at_s, dated, notes = _times(table, hints)
    columns = [(column, _meaning(column)) for column in _columns(table, header)]
    candidates = [(column, meaning) for column, meaning in columns if meaning]
    chosen = [(column, meaning) for column, meaning in candidates if meaning.quantity] or candidates
    if not chosen:
        raise BadInput(
            f"{file.path}:{header.line}: no column holds a round trip, a loss or a rate; "
            "call one rtt_ms, loss_percent or rate_mbps"
        )
    if left_out := len(columns) - len(chosen):
        notes.append(f"Left out: {counted(left_out, 'column')} with no round trip, loss or rate.")

    series = []
    for column, meaning in chosen:
        what = f'{file.path}:{header.line}: "{column.name:.60}"'
        with column.batch.reading(column.role) as cells:
            quantity, values = _values(column.batch, cells, meaning, hints, what)
        label = quantities.label_of(column.name, quantity, column.position) if len(chosen) > 1 else ""
        own_s = at_s[column.rows]
        if quantity == "rtt_ms":
            notes += quantities.path_notes([column.name])
            if _zero_is_no_reading(column.name, values):
                values[values == 0] = np.nan
                notes.append("A round trip of 0 is taken as no reading.")
            if "sequence" in table:
                own_s, values = _with_losses(column.batch, own_s, values)
        series.append(quantities.series_of(quantity, own_s, values, label))
        require_few_readings(sum(len(each.at_s) for each in series), file.path)
    if "sequence" in table and any(np.isinf(each.values).any() for each in series):
        notes.append("A sequence number with no round trip counts as a lost probe.")
    notes = list(dict.fromkeys(notes))
    return quantities.evidence_of(file.path.name, "a CSV series", dated, _from_zero(series, dated), notes)


def _zero_is_no_reading(name: str, rtt_ms: Floats) -> bool:
    """Exporters and scripts write 0 for a probe that failed. Beside readings of 1 ms it is only rounded."""
    is_exported = name.startswith("probe_")
    return bool((rtt_ms == 0).any() and (is_exported or not ((rtt_ms > 0) & (rtt_ms <= 1)).any()))


def _from_zero(series: list[MeasuredSeries], dated: bool) -> list[MeasuredSeries]:
    first_s = 0.0 if dated else min((each.at_s[0] for each in series if len(each.at_s)), default=0.0)
    return [MeasuredSeries(each.quantity, each.at_s - first_s, each.values, each.label) for each in series]


def _read_rows(file: InputFile, header: SeriesHeader) -> Batch:
    """A column of values has its position for its role."""
    require_few_series(len(header.values), f"{file.path}:{header.line}")
    positions = header.keys | {str(at): at for at in header.values}
    batches, count = [], 0
    for batch in LooseCsvTable(file, positions, header.names, header.delimiter, header.line).batches():
        count += len(batch)
        require_few_readings(count * len(header.values), f"{file.path}:{batch.lines[-1]}")
        batches.append(batch)
    if not batches:
        raise BadInput(f"{file.path}:{header.line}: no row follows this header")
    return batches[0].followed_by(*batches[1:])


def _times(table: Batch, hints: Hints) -> tuple[Floats, bool, list[str]]:
    name, column = table.layout["time"], TimeColumn()
    with table.reading("time") as cells:
        is_time_of_day = bool(_TIME_OF_DAY.match(cells[0].as_py()))
        if is_time_of_day:
            days = table.text("day") if "day" in table else _ANY_DAY
            cells = pc.binary_join_element_wise(days, cells, " ")
        column.add(pc.replace_substring_regex(cells, r"^([^:]*\d[ T]\d\d?:\d\d)( ?[AP]M)?$", r"\1:00\2"))
    times = column.finish_by_name(table.path, name)
    notes = times.date_notes(table.path)
    if times.at_ns.min() < 0:
        raise BadInput(f"{table.path}: the times under {name:.60} lie centuries apart; mend them")
    basis, at_s = times.zero.basis, times.at_ns / 1e9
    if is_time_of_day and "day" not in table:
        past_midnights_s = np.unwrap(at_s, period=86_400)
        return past_midnights_s, False, ["Its times have no date, so they count from its first row."]
    if basis == "relative":
        unsaid = "Its times name no unit, so they are taken as seconds."
        return at_s, False, [unsaid] if times.assumed_unit else []
    at_s += times.earliest_ns / 1e9
    if basis == "local":
        notes += zone_notes(hints.zone)
        if hints.zone:
            local, step = LocalTimes(hints.zone), 1 if at_s[0] <= at_s[-1] else -1
            walls = (datetime(1970, 1, 1) + timedelta(seconds=each) for each in at_s[::step].tolist())
            at_s = np.fromiter(map(local.since_1970, walls), float)[::step]
    return at_s, True, notes


def _columns(table: Batch, header: SeriesHeader) -> list[_Column]:
    """A table with a row for each series and time is parted into a column for each series."""
    groups = table.text("series").dictionary_encode()
    require_few_series(len(groups.dictionary) * len(header.values), table.path)
    columns = []
    for index, group in enumerate(groups.dictionary.to_pylist()):
        rows = np.asarray(groups.indices) == index
        own = table.only(rows)
        for at in header.values:
            name = group if group and header.names[at].lower() == "value" else header.names[at]
            position = f"series {index + 1}" if "series" in table else f"column {at + 1}"
            columns.append(_Column(name, position, str(at), own, rows))
    return columns


def _meaning(column: _Column) -> NameMeaning | None:
    meaning = quantities.meaning_of(column.name)
    if meaning is None or meaning.quantity:
        return meaning
    cells = column.batch.text(column.role)
    first = cells.filter(pc.match_substring_regex(cells, r"^[-+]?[.\d]"))[:1]
    if not len(first):
        return None
    unit = quantities.unit_named(pc.extract_regex(first, _WITH_UNIT).field("unit")[0].as_py() or "")
    # A percentage may as well be of a processor.
    return NameMeaning(unit.quantity, meaning.unit) if unit and unit.quantity != "loss" else meaning


def _values(
    batch: Batch, cells: pa.Array, meaning: NameMeaning, hints: Hints, what: str
) -> tuple[Quantity, Floats]:
    lost, empty = (matching(cells, words) for words in (_LOST, _EMPTY))
    parts = pc.extract_regex(cells, _WITH_UNIT)
    has_unit = np.asarray(parts.is_valid())
    bare = pc.if_else(has_unit, parts.field("number"), cells)
    numbers = read_numbers(pc.if_else(lost | empty, "nan", bare), among=batch)
    written = pc.if_else(has_unit, parts.field("unit"), "").dictionary_encode()
    indices = np.asarray(written.indices)
    quantity, factors = meaning.quantity, np.ones(len(cells))
    for index, word in enumerate(written.dictionary.to_pylist()):
        rows = indices == index
        if word:
            unit = quantities.unit_named(word)
            if unit is None:
                raise BadCell(int(rows.argmax()), "has an unknown unit; write one such as ms, % or Mb/s")
            unit = quantities.unit_for(NameMeaning(quantity, unit), hints, what) if quantity is None else unit
        elif (rows & ~np.isnan(numbers) & (numbers != 0)).any() or quantity is None:
            unit = quantities.unit_for(meaning._replace(quantity=quantity), hints, what)
        else:
            continue
        if unit.quantity != (quantity := quantity or unit.quantity):
            raise BadCell(int(rows.argmax()), f"is not a {quantities.NOUNS[quantity]}")
        factors[rows] = unit.factor
    assert quantity is not None
    require(~(np.abs(numbers) > 1e18), "is too large")
    values = np.where(lost, np.inf, numbers * factors)
    if (wrong := quantities.first_impossible(quantity, values)) is not None:
        raise BadCell(wrong, f"cannot be a {quantities.NOUNS[quantity]}; check its unit")
    return quantity, 1 - np.minimum(values, 1) if meaning.of_success else values


def _with_losses(batch: Batch, at_s: Floats, rtt_ms: Floats) -> tuple[Floats, Floats]:
    """One reading for each sequence number. One that is skipped is a lost probe, between its neighbours."""
    with batch.reading("sequence") as cells:
        require(pc.match_substring_regex(cells, r"^\d{1,9}(?:[.,]0+)?$"), "is not a whole number")
    order = np.argsort(at_s, kind="stable")
    sequence = read_numbers(cells)[order]
    steps = np.diff(sequence, prepend=sequence[0])
    # A step back is a late row, the count wrapping, or else a new run.
    wrapped = (steps < 0) & (steps % _WRAP < _LONGEST_GAP_AT_WRAP)
    # A duplicate of an early probe is no new run: the row after it goes on from the one before.
    restarted = (steps < 0) & (sequence <= 1) & (steps + np.append(steps[1:], 0) <= 0)
    probes = np.cumsum(np.select([wrapped, restarted], [steps % _WRAP, 1], steps)).astype(np.int64)
    require_few_readings(int(np.ptp(probes)), batch.path)
    known, firsts = np.unique(probes, return_index=True)
    missing = np.setdiff1d(np.arange(known[0], known[-1]), known, assume_unique=True)
    # A probe stands at its first row, with the first round trip that any of its rows gives.
    answered = np.flatnonzero(np.isfinite(rtt_ms[order]))
    replied, first_replies = np.unique(probes[answered], return_index=True)
    known_s, known_ms = at_s[order][firsts], np.full(len(known), np.inf)
    known_ms[np.searchsorted(known, replied)] = rtt_ms[order][answered[first_replies]]
    lost_s = np.interp(missing, known, known_s)
    return np.append(known_s, lost_s), np.append(known_ms, np.full(len(missing), np.inf))
