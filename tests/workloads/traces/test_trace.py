"""Traces as people really save them: the clean result, or a message that names the line and the cause."""

import json
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailfault.errors import BadInput
from tailfault.inputs import files
from tailfault.workloads.traces import trace
from tailfault.workloads.traces.columns import Columns
from tailfault.workloads.traces.trace import read_trace
from tests.draws import draws

HEADER = "TIMESTAMP,ContextTokens,GeneratedTokens"
TIMES = ("2023-11-16 23:59:58.5000000", "2023-11-16 23:59:59.2500000", "2023-11-17 00:00:01.0000000")
CLEAN = f"{HEADER}\n{TIMES[0]},4808,10\n{TIMES[1]},20,8\n{TIMES[2]},30,1\n"


def with_times(*times):
    text = CLEAN
    for clean, spelled in zip(TIMES, times, strict=True):
        text = text.replace(clean, f'"{spelled}"')
    return text


def rows_in(order, between="\n"):
    lines = CLEAN.splitlines()
    return between.join(lines[position] for position in order)


def saved(tmp_path, content):
    path = tmp_path / "trace.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").strip().encode("utf-8-sig"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("4808", "4.808"),
        CLEAN.replace(HEADER, " timestamp, Context Tokens, generated_tokens").replace(",", " , "),
        "Traffic, November\n\n,,\n" + rows_in([0, 1, 2, 3], between="\n\n,,\n  \n"),
        rows_in([0, 3, 1, 2]),
        "".join(f"{number},{line},x\n" for number, line in enumerate(CLEAN.splitlines())),
        CLEAN.replace("4808", '"4,808"').replace(",10", ",10.0").replace(",20,", ",2.000E+01,"),
        with_times("2023-11-16T23:59:58.5Z", "2023-11-17T01:59:59.25+02:00", "2023-11-17T00:00:01Z"),
        with_times("11/16/2023 11:59:58.5 PM", "11/16/2023 11:59:59.25 PM", "11/17/2023 12:00:01 AM"),
        with_times("16.11.2023 23:59:58,5", "16.11.2023 23:59:59,25", "17.11.2023 00:00:01"),
        with_times("01/02/2024 8:00:00.5", "01/02/2024 8:00:01.25", "01/02/2024 8:00:03"),
        with_times("Nov 16, 2023 9:00:00 -0530", "16-Nov-2023 14:30:00.75 UTC", "2023/11/16 14:30:02.5Z"),
        "Timestamp,Model,Request tokens,Response tokens\n5,a,4808,10\n5.75,a,20,8\n7.5,b,30,1",
        "Time (ms),prompt_tokens,completion_tokens\n5,4808,10\n755,20,8\n2505,30,1",
        "timestamp,input_length,output_length\n0,4808,10\n750,20,8\n2500,30,1",
        with_times("16/Nov/2023:09:00:00 -0700", "16/Nov/2023:09:00:00.75 -0700", "2023-11-16 16:00:02.5Z"),
        with_times("10", "10.75", "12.5"),
        with_times("1700179198500", "1700179199250", "1700179201000"),
    ],
)
def test_every_spelling_gives_the_same_trace(tmp_path, content):
    read = read_trace(saved(tmp_path, content))
    assert list(read.at_ns) == [0, 750_000_000, 2_500_000_000]
    assert list(read.prompt_tokens) == [4808, 20, 30]
    assert list(read.output_tokens) == [10, 8, 1]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", ":1: found no time column;"),
        ("Title\n" + CLEAN.replace("TIMESTAMP", "When"), ":2: found no time column among When, Context"),
        ("time,start_time\n1,2\n3,4", ":1: both time and start_time could be .*trace_columns: {time: time}"),
        ('time\n5\n118.5\n"1,185"', ':4: time "1,185" seems to have a mark between its thousands'),
        ('// Monday\n{"time": 1}\n', ":1: this line is not one whole JSON object"),
        ("time,time\n1,2\n3,4", "two time columns"),
        ("time,model\n1,a\n,b\n3,c", ":3: time is empty"),
        ('time,text\n1,a\n2,"b\n3,c\n', ":3: a quote in this row is never closed"),
        ('time,text\n1,a\n2,"b', ":3: a quote in this row is never closed"),
        ('time,text\n1,"a\nb"\nsoon,c\n', ':4: time "soon" is not a number'),
        ("time\n1\nnan\n", ':3: time "nan" is not a time'),
        ("time,hash_ids\n1,[1]\n2,one", ':3: hash_ids "one" is not a list'),
        ('[\n {"time": 1},\n {"time": 2}\n]', "one JSON array"),
        ('{"time": 1}\n\n{"time": 2', ":3: this line is not one whole JSON object"),
        ('{"time": 1}\nnull\n', ":2: this line is not a JSON object"),
        ('{"time": 1}\n{"model": 2}\n', ":2: time is empty"),
        ('{"time": 1}\n{"time": true}\n', ':2: time "true" is not a number'),
        ('{"time": 1, "input_length": 1}\n{"time": 2, "input_length": -4}', ':2: input_length "-4" is not'),
        ('{"time": 1, "input_length": 1}\n\n{"time": 2, "input_length": 1.234}', ":3: input_length .* whole"),
        ('{"time": 1, "hash_ids": [1]}\n{"time": 2, "hash_ids": [1, null]}', ":2: hash_ids .* not a list"),
        ("timestamp,input_length,output_length\n1700179198,1,1\n1700179199,1,1", "set `time_unit`"),
        (HEADER, "at least two rows"),
        (CLEAN.replace(",20,", ",many,"), ':3: ContextTokens "many" is not a whole number'),
        ("Title\n" + rows_in(range(4), "\n \n\n").replace(",20,", ",-2,"), ':8: ContextTokens "-2"'),
        (CLEAN.replace(",20,", ",2.5,"), ':3: ContextTokens "2.5" is not a whole number'),
        (CLEAN.replace(",20,", ",,"), ":3: ContextTokens is empty"),
        (CLEAN.replace(",20,", f",{'9' * 30},"), "is over the limit"),
        (CLEAN.replace("4808", "4,808"), ":2: this row has 4 cells and the header has 3"),
        (CLEAN + "2023-11-17 00:0", ":5: this row has 1 cell and"),
        (CLEAN + "Total,4858,19", ':5: TIMESTAMP "Total" is not a time'),
        (CLEAN.replace("11-17", "11-31"), ":4: TIMESTAMP"),
        (with_times("59:58.5", "59:59.3", "00:01.0"), ':2: TIMESTAMP "59:58.5" is not a time'),
        (with_times("2023-11-16 23:58", "2023-11-16 23:59", "2023-11-17 00:00"), ":2: TIMESTAMP"),
        (with_times("01/02/2024 23:59:58", "01/02/2024 23:59:59", "02/02/2024 00:00:01"), "day or the month"),
        (with_times("45246.99998", "45246.99999", "45247.00001"), "spreadsheet's days"),
        (with_times(TIMES[0], TIMES[1] + "+02:00", TIMES[2]), ":3: .* time zone"),
        (with_times(*[TIMES[0]] * 3), "the same TIMESTAMP"),
        (b"PK\x03\x04", "Excel workbook"),
    ],
)
def test_a_bad_trace_is_explained(tmp_path, content, said):
    with pytest.raises(BadInput, match=said):
        read_trace(saved(tmp_path, content))


def test_a_folder_or_a_huge_file_is_refused_unread(tmp_path, monkeypatch):
    with pytest.raises(BadInput, match="name a file"):
        read_trace(tmp_path)
    monkeypatch.setattr(trace, "MAX_TRACE_BYTES", 50)
    with pytest.raises(BadInput, match="over the limit of 50B"):
        read_trace(saved(tmp_path, CLEAN))


def test_azures_trace(shared):
    read = read_trace(shared / "data/azure/AzureLLMInferenceTrace_code.csv")
    assert (len(read.at_ns), round(read.at_ns[-1] / 1e9, 3)) == (8819, 3435.948)
    assert (sorted(read.prompt_tokens)[4409], read.prompt_tokens.max()) == (1469, 7437)


def test_columns_and_the_unit_can_be_named(tmp_path):
    path = saved(tmp_path, "time,when,in,output_tokens\n9,100,7,1\n9,350,8,2\n")
    read = read_trace(path, Columns(time="When", prompt_tokens="in"), "us")
    assert (list(read.at_ns), list(read.prompt_tokens)) == ([0, 250_000], [7, 8])
    with pytest.raises(BadInput, match='no column named "wen" for time; did you mean "when"'):
        read_trace(path, Columns(time="wen"))


def test_what_was_guessed_is_said(tmp_path):
    read = read_trace(saved(tmp_path, 'Monday\nts,text\n1,a\n2,"b\nc"\n'))
    assert (read.prompt_tokens, read.output_tokens, read.sessions(), read.prefix_blocks(512)) == (None,) * 4
    title, taken, unit, folded = read.notes
    assert "at line 2" in title
    assert 'time from "ts"' in taken
    assert "taken as seconds" in unit
    assert "first at line 4" in folded


def test_a_later_piece_settles_the_order_of_day_and_month(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PIECE_BYTES", 10)
    path = saved(tmp_path, with_times("01/11/2024 0:00:00", "01/12/2024 0:00:00", "01/13/2024 0:00:00"))
    assert list(read_trace(path).at_ns / 86_400e9) == [0, 1, 2]


def test_too_many_rows_and_an_endless_line_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(trace, "MAX_ROWS", 2)
    with pytest.raises(BadInput, match="over the limit of 2 rows"):
        read_trace(saved(tmp_path, CLEAN))
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 100)
    with pytest.raises(BadInput, match=":2: this line is over the limit"):
        read_trace(saved(tmp_path, "time\n" + "1" * 200))


ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "time_ms": st.integers(0, 10**8),
            "input_length": st.integers(0, 10**6),
            "session_id": st.sampled_from(["", "a", "caf\u00e9", 7]),
            "text": st.text('a,"\n \u20ac', max_size=5),
            "hash_ids": st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 9), max_size=3),
        }
    ),
    min_size=2,
    max_size=12,
    unique_by=lambda row: row["time_ms"],
)
SAVING = st.fixed_dictionaries(
    {
        "form": st.sampled_from(["jsonl", "csv"]),
        "dated": st.booleans(),
        "gap": st.sampled_from(["", "\n"]),
        "line_end": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig"]),
        "piece_bytes": st.integers(1, 400),
    }
)
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=draws(60))


def as_lines(rows, form, dated, gap):
    """The text before the first row, and then each row's."""
    if dated:
        start = datetime(2024, 2, 28, 12)
        rows = [row | {"time_ms": str(start + timedelta(milliseconds=row["time_ms"]))} for row in rows]
    if form == "jsonl":
        return ["", *(json.dumps(row, ensure_ascii=False) + "\n" + gap for row in rows)]
    quoted = (['"' + str(cell).replace('"', '""') + '"' for cell in map(row.get, rows[0])] for row in rows)
    return [",".join(rows[0]) + "\n", *(",".join(cells) + "\n" + gap for cells in quoted)]


def read_back(rows, form, dated, gap, line_end, encoding, piece_bytes):
    text = "".join(as_lines(rows, form, dated, gap)).replace("\n", line_end)
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(files, "PIECE_BYTES", piece_bytes):
        read = read_trace(saved(Path(folder), text.encode(encoding)))
        later = read.only(slice(1, None))
        return read, later.sessions(), later.prefix_blocks(512)


@SEEDED
@given(ROWS, SAVING)
def test_any_rows_come_back_however_they_are_saved_and_split(rows, saving):
    read, sessions, blocks = read_back(rows, **saving)
    first, *later = rows = sorted(rows, key=lambda row: row["time_ms"])
    assert list(read.at_ns) == [(row["time_ms"] - first["time_ms"]) * 10**6 for row in rows]
    assert list(read.prompt_tokens) == [row["input_length"] for row in rows]
    ids = np.split(blocks.ids.view(np.uint64), blocks.offsets[1:-1])
    assert [each.tolist() for each in ids] == [row["hash_ids"] for row in later]
    names = [row["session_id"] or f"alone {position}" for position, row in enumerate(later)]
    assert len(set(zip(names, sessions, strict=True))) == len(set(names)) == len(set(sessions))


@SEEDED
@given(ROWS, SAVING, st.integers(0, 11), st.sampled_from(["many", -1, 2.5, ""]))
def test_a_bad_cell_anywhere_is_named_by_its_line(rows, saving, position, cell):
    position %= len(rows)
    rows[position]["input_length"] = cell
    before = as_lines(rows, saving["form"], saving["dated"], saving["gap"])[: position + 1]
    line = "".join(before).count("\n") + 1
    with pytest.raises(BadInput, match=f"trace.csv:{line}: input_length"):
        read_back(rows, **saving)
