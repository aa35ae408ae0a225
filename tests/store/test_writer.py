import json
import math
import resource
import signal
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest

from tailfault.errors import BadInput, EnvironmentFailure
from tailfault.store import seal, spool
from tailfault.store.model import Ending
from tailfault.store.reader import copy_run, open_run
from tailfault.store.tables import REQUESTS
from tailfault.store.writer import RunWriter, check_free
from tests.store.folders import DELIVERY, MANIFEST, requests_of_second, write_seconds


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_finished_run_reads_back_as_it_was_written(tmp_path):
    write_seconds(tmp_path).finish(Ending(how="completed"))
    assert {path.name for path in tmp_path.iterdir()} == {
        "run.json",
        "scenario.yaml",
        "windows.json",
        "requests.parquet",
        "gaps.parquet",
        "stages.parquet",
        "telemetry.parquet",
    }
    assert pq.read_schema(tmp_path / "requests.parquet").equals(REQUESTS)
    run = open_run(tmp_path)
    assert (run.manifest, run.deliveries, run.settled_s) == (MANIFEST, (DELIVERY,), 3)
    assert run.ending.how == "completed"
    assert list(run.requests.due_s) == [0, 0.5, 1, 1.5, 2, 2.5]
    assert list(run.requests.outcome[:2]) == ["timeout", "ok"]
    assert run.requests.outcome.dtype == "category"
    assert math.isnan(run.requests.status[0])
    assert run.requests.ttft_ms.isna().all()
    assert list(run.gaps.fatal) == [True]
    assert list(run.telemetry.value) == [0.2] * 3


def test_rows_come_back_in_order_across_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(seal, "ROW_GROUP", 2)
    monkeypatch.setattr(spool, "_LARGE_BATCH", 2)
    writer = RunWriter(tmp_path, MANIFEST, "")
    for second in (2, 0, 1):
        writer.add_requests(requests_of_second(second))
    writer.finish(Ending(how="completed"))
    assert pq.ParquetFile(tmp_path / "requests.parquet").num_row_groups == 3
    assert list(open_run(tmp_path).requests.due_s) == [0, 0.5, 1, 1.5, 2, 2.5]


def test_an_interrupted_run_lists_only_the_windows_that_it_reached(tmp_path):
    write_seconds(tmp_path, seconds=2).finish(Ending(how="interrupted"))
    windows = json.loads((tmp_path / "windows.json").read_text())["windows"]
    assert [len(window["deliveries"]) for window in windows] == [0, 1]
    assert open_run(tmp_path).settled_s == 2


def test_nothing_is_settled_past_the_end_of_the_run(tmp_path):
    writer = write_seconds(tmp_path)
    writer.settle(math.inf)
    writer.finish(Ending(how="interrupted"))
    assert open_run(tmp_path).settled_s == 3


def test_checking_a_folder_changes_nothing(tmp_path):
    check_free(tmp_path)
    check_free(tmp_path / "runs" / "new")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (".", "already exists"),
        ("file", "already exists"),
        ("dangling", "already exists"),
        ("file/run", "is not a folder"),
        ("x" * 300, "cannot be used"),
    ],
)
def test_nothing_is_overwritten(tmp_path, out, message):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "dangling").symlink_to(tmp_path / "nowhere")
    with pytest.raises(BadInput, match=message):
        RunWriter(tmp_path / out, MANIFEST, "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dangling", "file"]
    assert (tmp_path / "file").read_text() == "mine"


def test_rows_that_a_full_disk_lost_are_never_vouched_for(tmp_path):
    writer = write_seconds(tmp_path, seconds=1)
    room = (tmp_path / "spool" / "requests.arrows").stat().st_size + 100
    with files_limited_to(room), pytest.raises(EnvironmentFailure, match="could not save the run"):
        writer.add_requests(requests_of_second(1))
    writer.add_requests(requests_of_second(2))
    writer.settle(3)
    writer.finish(Ending(how="completed"))
    run = open_run(tmp_path)
    assert (run.ending.how, run.settled_s) == ("broken", 1)
    assert list(run.requests.due_s) == [0, 0.5, 2, 2.5]


def test_a_disk_that_fills_while_sealing_loses_nothing(tmp_path):
    writer = write_seconds(tmp_path)
    with files_limited_to(2000):
        with pytest.raises(EnvironmentFailure):
            writer.finish(Ending(how="completed"))
        run = open_run(tmp_path)
    assert (run.ending.how, len(run.requests)) == ("completed", 6)


def test_later_rows_never_make_up_for_lost_ones(tmp_path):
    writer = write_seconds(tmp_path, seconds=1)
    with files_limited_to(100), pytest.raises(EnvironmentFailure):
        writer.add_requests(requests_of_second(1))
    writer.settle(2)
    writer.add_requests(requests_of_second(2))
    writer.close()
    assert open_run(tmp_path).settled_s == 1


def test_a_run_that_cannot_begin_leaves_its_folder_free(tmp_path):
    with files_limited_to(100), pytest.raises(EnvironmentFailure):
        RunWriter(tmp_path, MANIFEST, "")
    check_free(tmp_path)


def test_many_small_batches_are_sealed_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_MOST_LOOSE_BATCHES", 2)
    write_seconds(tmp_path).finish(Ending(how="completed"))
    assert pq.read_table(tmp_path / "requests.parquet")["due_s"].to_pylist() == [0, 0.5, 1, 1.5, 2, 2.5]


def test_a_copy_goes_only_from_a_run_folder_to_a_free_one_outside_it(tmp_path):
    write_seconds(tmp_path / "run").close()
    for source, copy, message in (
        (".", "copy", "not a run folder"),
        ("run", ".", "never overwritten"),
        ("run", "run/copy", "inside the run folder"),
    ):
        with pytest.raises(BadInput, match=message):
            copy_run(tmp_path / source, tmp_path / copy)
    assert not list(tmp_path.rglob("copy"))
