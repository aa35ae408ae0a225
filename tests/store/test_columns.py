"""A table that stays on the disk must give just what one in memory gives."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tailfault.analysis.analyse import analyse
from tailfault.errors import BadInput
from tailfault.reports.hlog import hlog_lines
from tailfault.store import reader, seal, spool
from tailfault.store.reader import open_run
from tailfault.store.run import ColumnsOnDisk
from tailfault.store.writer import RunWriter
from tests.analysis.simulate import Fault, Stream, Unary, simulate, slo


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder whose row groups overlap in time, and the run as it opens in memory."""
    workloads = {"cameras": Unary(rate=60, sources=3, deadline_s=0.05), "chat": Stream(rate=10)}
    faults = {"cut": Fault(add_ms=60, failing=0.1, stall_s=0.3, cuts_streams=True)}
    run = simulate(workloads, faults, objectives=[slo("cameras", "latency", 95, 40, during=("cut",))])
    # Whole numbers, with no null until a later row group.
    requests = run.requests.assign(status=np.where(run.requests.due_s < 30, 200, np.nan))
    folder = tmp_path_factory.mktemp("saved")
    writer = RunWriter(folder, run.manifest, "")
    random = np.random.default_rng(1)
    for frame, add in ((requests, writer.add_requests), (run.gaps, writer.add_gaps)):
        ended = np.argsort(frame.due_s.to_numpy() + random.uniform(0, 2, len(frame)))
        for rows in np.array_split(ended, 12):
            add(pa.Table.from_pandas(frame.iloc[rows], preserve_index=False))
    for delivery in run.deliveries:
        writer.add_delivery(delivery)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(seal, "ROW_GROUP", 200)
        patch.setattr(spool, "_LARGE_BATCH", 1)
        writer.finish(run.ending)
    return folder, open_run(folder)


@pytest.fixture
def large(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MOST_ROWS_HELD", 10)
    return shutil.copytree(saved[0], tmp_path / "run")


def test_each_column_and_the_whole_are_as_in_memory(saved, large):
    run = open_run(large)
    shutil.rmtree(large)
    for columns, held in ((run.request_columns, saved[1].requests), (run.gap_columns, saved[1].gaps)):
        assert isinstance(columns, ColumnsOnDisk)
        for name in held:
            pd.testing.assert_series_equal(columns[name], held[name])
    pd.testing.assert_frame_equal(run.requests, saved[1].requests)
    pd.testing.assert_frame_equal(run.gaps, saved[1].gaps)
    run.requests["due_s"] = 7
    assert set(run.requests.due_s) == {7}


def test_the_analysis_is_the_same_and_never_reads_a_whole_table(saved, large):
    run = open_run(large)
    analysis = analyse(run)
    assert analysis == analyse(saved[1])
    assert [row.verdict for row in analysis.summary.attribution] == ["blamed"] * 2
    assert list(hlog_lines(run)) == list(hlog_lines(saved[1]))
    assert not {"requests", "gaps"} & vars(run).keys()


def test_only_the_keys_and_the_last_column_are_held():
    reads = []

    def read(name):
        reads.append(name)
        return pd.Series([2.0, 1.0, 3.0], name=name)

    table = ColumnsOnDisk(read, list("tabc"), keys=["t"], time="t")
    reads.clear()
    assert all(table[name].tolist() == [1, 2, 3] for name in "tatabbca")
    assert reads == list("abca")


def test_damage_to_a_column_that_nothing_reads_is_found_on_opening(large):
    path = large / "requests.parquet"
    last_group = pq.read_metadata(path).row_group(pq.read_metadata(path).num_row_groups - 1)
    chunk = last_group.column(pq.read_schema(path).names.index("first_answer_ms"))
    content = bytearray(path.read_bytes())
    content[chunk.data_page_offset + chunk.total_compressed_size - 1] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(BadInput, match=r"requests\.parquet is damaged"):
        open_run(large)


def test_a_file_that_is_cut_after_opening_is_named(large):
    run = open_run(large)
    (large / "requests.parquet").write_bytes(b"")
    with pytest.raises(BadInput, match=r"requests\.parquet is damaged"):
        analyse(run)


@pytest.mark.parametrize("column", ["due_s", "outcome"])
def test_rows_without_what_every_row_has_are_refused(large, column):
    path = large / "requests.parquet"
    pq.write_table(pq.read_table(path).drop_columns([column]), path)
    with pytest.raises(BadInput, match=f"some rows have no {column}"):
        open_run(large)


def test_a_column_that_an_older_release_did_not_write_is_null(large):
    path = large / "requests.parquet"
    pq.write_table(pq.read_table(path).drop_columns(["retransmits", "error"]), path, row_group_size=500)
    requests = open_run(large).requests
    assert requests.retransmits.isna().sum() == requests.error.isna().sum() == len(requests)
