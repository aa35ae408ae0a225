"""Traces as people really save them: the clean result, or a message that names the line and the cause."""

import pytest

from tailfault.errors import BadInput
from tailfault.workloads import trace
from tailfault.workloads.trace import read_trace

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
        CLEAN.replace(",", "\t").encode("utf-16"),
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
        ("", ":1: found no column named TIMESTAMP or"),
        ("Title\n" + CLEAN.replace("Generated", "Output"), ":2: found no column named GeneratedTokens;"),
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
