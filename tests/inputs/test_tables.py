"""Finding a table's columns by their names, and cutting it into batches."""

import pytest

from tailfault.errors import BadInput
from tailfault.inputs import files
from tailfault.inputs.columns import Naming
from tailfault.inputs.files import InputFile
from tailfault.inputs.tables import LooseCsvTable

ROLES = {"time": ("start", "time"), "size": ("bytes",)}


def test_the_likeliest_name_wins_whatever_its_case_and_punctuation():
    layout = Naming(ROLES, signs={"error": ".*error"}).layout(["Time", "[START]", "tls_error", "note"], "t")

    assert layout == {"time": "[START]", "error tls_error": "tls_error"}


def test_a_name_that_the_user_chose_plays_no_other_role():
    layout = Naming(ROLES, chosen={"size": "start"}).layout(["Start", "time", "bytes"], "t")

    assert layout == {"time": "time", "size": "Start"}


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        (["when", "bytes"], "t:1: found no start column among when, bytes; add one"),
        (["start", "Start"], "t:1: both start and Start could be the start column"),
    ],
)
def test_a_missing_or_doubled_column_is_refused(names, complaint):
    with pytest.raises(BadInput, match=complaint):
        Naming(ROLES, {"time": "start"}, "add one").layout(names, "t:1")


@pytest.fixture
def loose_rows(tmp_path):
    def rows(text):
        (tmp_path / "t").write_text(text, "utf-8")
        table = LooseCsvTable(InputFile.at(tmp_path / "t", 1000), {"time": 0, "ms": 1}, ["t", "ms"], ",", 1)
        return [
            row
            for batch in table.batches()
            for row in zip(batch.lines.tolist(), batch.text("ms").to_pylist(), strict=True)
        ]

    return rows


@pytest.mark.parametrize("piece_bytes", [1, 1000])
def test_a_loose_table_has_only_its_rows_of_data(loose_rows, monkeypatch, piece_bytes):
    monkeypatch.setattr(files, "PIECE_BYTES", piece_bytes)
    text = 't,ms\n0, "1,5"\n# started again, later\nt,ms\n\n1,\x1b[31m2\x1b[0m,,\n2,\u00a03'

    assert loose_rows(text) == [(2, "1,5"), (6, "2"), (7, "3")]


def test_a_quote_that_would_swallow_the_later_rows_is_refused(loose_rows):
    with pytest.raises(BadInput, match="t:3: a quote in this row is never closed"):
        loose_rows('t,ms\n0,1\n1,"2\n2,3\n')
