"""Text is UTF-8, with or without a mark. Anything else is refused with its line and how to convert it."""

import gzip

import pytest

from tailfault.errors import BadInput
from tailfault.inputs import files
from tailfault.inputs.files import InputFile, NotText

TEXT = "one\ncaf\u00e9\nthree\n"
READERS = {
    "whole": InputFile.read_text,
    "start": lambda file: file.read_start(1000).decode(),
    "pieces": lambda file: b"".join(piece.text for piece in file.pieces()).decode(),
}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "PIECE_BYTES", 3)

    def saved(data):
        (tmp_path / "file").write_bytes(data)
        return InputFile.at(tmp_path / "file", 1000, unpack=True)

    return saved


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r").encode() + b"\x1a",
        b"".join(line.encode("utf-8-sig") for line in TEXT.splitlines(keepends=True)),
    ],
    ids=["plain", "Windows", "old systems", "joined with cat"],
)
def test_utf8_reads_the_same_with_any_mark_and_line_ending(saved, reader, data):
    assert READERS[reader](saved(data)) == TEXT


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("data", "line"),
    [
        (TEXT.encode("cp1252"), 2),
        (TEXT.replace("\n", "\r").encode("mac-roman"), 2),
        ("one\ntwo\n\u043f\u043e\u0440\u0442\n".encode("cp1251"), 3),
        ("one\n\u6e2f\n".encode("shift-jis"), 2),
        (b"\xef\xbb\xbfa\nb\n\xe9\n", 3),
        (TEXT.encode("utf-16"), 1),
        (TEXT.encode("utf-32"), 1),
        ("one\ntwo\n".encode("utf-16-le"), 1),
        ("one\ntwo\n".encode("utf-16-be"), 1),
        (b"one\ntwo\n\0\0\0", 3),
        (b"one\ncaf\xc3", 2),
    ],
)
def test_anything_else_is_refused_at_its_line(saved, reader, data, line):
    with pytest.raises(NotText, match=f"file:{line}: this is not UTF-8 text.*iconv.*CSV UTF-8"):
        READERS[reader](saved(data))


def test_the_rule_holds_inside_gzip(saved):
    assert READERS["pieces"](saved(gzip.compress(TEXT.encode("utf-8-sig")))) == TEXT
    with pytest.raises(NotText, match="file:2: this is not UTF-8"):
        READERS["pieces"](saved(gzip.compress(TEXT.encode("cp1252"))))


def test_a_start_that_ends_inside_a_character_leaves_it_out(saved):
    assert saved(TEXT.encode()).read_start(8) == b"one\ncaf"


def test_a_limit_may_be_met_and_not_passed():
    files.require_within(1000, 1000, "rows", "t.csv")
    with pytest.raises(BadInput, match=r"^t\.csv: this is over the limit of 1,000 rows; split it$"):
        files.require_within(1000, 1001, "rows", "t.csv")


LOG = "start,latency_ms,ok\n0,5,1\n1,5,1\n"
API = "workloads:\n  a: {kind: http}\n"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    ("command", "scenario", "text"),
    [
        ("plan file", "", API),
        ("plan s.yaml", "workloads:\n  a: {kind: http, trace: file}", "time\n0\n1\n"),
        ("plan s.yaml", "workloads:\n  a: {kind: llm, prompts: file}", "Which gate?\n"),
        ("plan s.yaml", API + "faults:\n  f: {kind: replay, link: wan, series: file}", "at_s,loss\n0,0.1\n"),
        ("plan s.yaml", API + "lab: {kind: compose, file: file}", "services:\n  a: {}\n"),
        ("analyze --requests file", "", LOG),
        ("analyze --requests log.csv --faults file", "", "fault,start,end\n\u043f\u043e\u0440\u0442,0,1\n"),
    ],
    ids=["scenario", "trace", "prompts", "series", "Compose", "request log", "fault list"],
)
def test_each_kind_of_file_in_utf16_is_bad_input(inspected, tmp_path, command, scenario, text, encoding):
    (tmp_path / "s.yaml").write_text(scenario)
    (tmp_path / "log.csv").write_text(LOG)
    (tmp_path / "file").write_text(text, encoding)

    code, output = inspected(*command.split())

    assert code == 2 and "file:1: this is not UTF-8 text" in output
