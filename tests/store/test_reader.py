import json
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tailfault.errors import BadInput
from tailfault.store.model import Ending
from tailfault.store.reader import UnsealedFolder, open_run
from tailfault.store.spool import Spool, progress_of
from tests.store.folders import DELIVERY, MANIFEST, write_seconds


@pytest.fixture
def sealed(tmp_path):
    write_seconds(tmp_path).finish(Ending(how="completed"))
    return tmp_path


def test_a_live_run_is_read_and_left_alone(tmp_path):
    writer = write_seconds(tmp_path, seconds=2)
    run = open_run(tmp_path)
    assert (run.ending.how, run.settled_s, len(run.requests)) == ("running", 2, 4)
    assert not (tmp_path / "windows.json").exists()
    writer.finish(Ending(how="interrupted"))
    assert open_run(tmp_path).ending.how == "interrupted"


def test_a_killed_run_is_sealed_by_its_first_reader(tmp_path):
    program = (
        "import os, pathlib, sys; from tests.store.folders import write_seconds;"
        "writer = write_seconds(pathlib.Path(sys.argv[1]), 2); os.kill(os.getpid(), 9)"
    )
    killed = subprocess.run([sys.executable, "-c", program, tmp_path], cwd=Path(__file__).parents[2])
    assert killed.returncode == -9
    run = open_run(tmp_path)
    assert (run.ending.how, run.settled_s, run.deliveries) == ("killed", 2, (DELIVERY,))
    assert pq.read_table(tmp_path / "requests.parquet").num_rows == 4
    assert not (tmp_path / "spool").exists()


def test_a_run_killed_before_its_first_record_opens(tmp_path):
    write_seconds(tmp_path, seconds=0).close()
    run = open_run(tmp_path)
    assert (run.settled_s, len(run.requests), len(run.gaps), len(run.telemetry)) == (0, 0, 0, 0)


def test_requests_cut_at_any_byte_keep_whole_batches_and_settle_no_further(tmp_path):
    write_seconds(tmp_path, seconds=2).close()
    events = list(Spool(tmp_path).events())
    stream = tmp_path / "spool" / "requests.arrows"
    seen = set()
    with stream.open("r+b") as file:
        for size in range(stream.stat().st_size, -1, -1):
            file.truncate(size)
            rows = sum(batch.num_rows for batch in Spool(tmp_path).tables("requests"))
            seen.add((rows, progress_of(events, {"requests": rows, "gaps": 1, "telemetry": 2}).settled_s))
    assert seen == {(4, 2), (2, 1), (0, 0)}


def test_events_cut_at_any_byte_keep_their_whole_lines(tmp_path):
    write_seconds(tmp_path).close()
    log = tmp_path / "spool" / "events.jsonl"
    content, events = log.read_bytes(), list(Spool(tmp_path).events())
    for size in range(len(content)):
        log.write_bytes(content[:size])
        assert list(Spool(tmp_path).events()) == events[: content[: size + 1].count(b"\n")]


@pytest.mark.parametrize("name", ["requests.arrows", "gaps.arrows", "telemetry.arrows", "events.jsonl"])
def test_a_folder_with_a_cut_file_opens(tmp_path, name):
    write_seconds(tmp_path).close()
    path = tmp_path / "spool" / name
    path.write_bytes(path.read_bytes()[:-7])
    run = open_run(tmp_path)
    assert 1 <= run.settled_s < 3
    assert (run.requests.due_s < run.settled_s).sum() == 2 * run.settled_s


def test_a_kill_at_any_step_of_sealing_loses_nothing(tmp_path, monkeypatch):
    writer = write_seconds(tmp_path / "run")
    snapshots = []
    replace = Path.replace

    def snapshot():
        snapshots.append(shutil.copytree(tmp_path / "run", tmp_path / str(len(snapshots))))

    def replace_between_snapshots(draft, path):
        snapshot()
        replace(draft, path)
        snapshot()

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_between_snapshots)
        writer.finish(Ending(how="completed"))
    assert len(snapshots) == 10
    for folder in snapshots:
        run = open_run(folder)
        assert (run.ending.how, len(run.requests), run.deliveries) == ("completed", 6, (DELIVERY,))
        assert len(list(folder.iterdir())) == 7


def test_what_is_no_run_folder_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r"has no run\.json"):
        open_run(tmp_path)
    with pytest.raises(BadInput, match="no such folder"):
        open_run(tmp_path / "missing")


def test_a_newer_format_is_refused_whatever_its_shape(sealed):
    (sealed / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(BadInput, match=r"format 99.*upgrade"):
        open_run(sealed)


@pytest.mark.parametrize("name", ["run.json", "windows.json", "requests.parquet", "gaps.parquet"])
@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"\xff\xfe\xfd", None])
def test_a_damaged_or_missing_file_is_named(sealed, name, content):
    (sealed / name).unlink()
    if content is not None:
        (sealed / name).write_bytes(content)
    with pytest.raises(BadInput, match=name):
        open_run(sealed)


def test_requests_that_were_edited_out_are_missed(sealed):
    path = sealed / "requests.parquet"
    pq.write_table(pq.read_table(path).slice(1), path)
    with pytest.raises(BadInput, match="5 rows, and the run saved 6"):
        open_run(sealed)


def test_a_column_that_an_older_release_did_not_write_is_null(sealed):
    path = sealed / "requests.parquet"
    pq.write_table(pq.read_table(path).drop_columns(["status", "tokens_from"]), path)
    requests = open_run(sealed).requests
    assert requests.status.isna().all()
    assert requests.tokens_from.isna().all()


def test_a_spool_that_grows_by_the_byte_gives_each_record_once(tmp_path):
    write_seconds(tmp_path, seconds=2).close()
    whole, spool = Spool(tmp_path), Spool(tmp_path)
    expected = {
        "events.jsonl": (list(whole.events()), spool.events),
        "telemetry.arrows": (
            [1, 2],
            lambda: (at for t in spool.tables("telemetry") for at in t["at_s"].to_pylist()),
        ),
    }
    for name, (records, read) in expected.items():
        path, seen = tmp_path / "spool" / name, []
        content = path.read_bytes()
        with path.open("wb", buffering=0) as file:
            for byte in content:
                file.write(bytes([byte]))
                seen += read()
        assert seen == records


def test_a_folder_is_followed_as_its_plan_grows_and_is_not_sealed_by_that(tmp_path):
    writer, folder = write_seconds(tmp_path), UnsealedFolder(tmp_path)
    assert folder.read().settled_s == 3
    added = MANIFEST.windows[1].model_copy(update={"index": 3, "start_s": 3, "end_s": 4, "washout_end_s": 5})

    writer.replan((*MANIFEST.windows, added), 5, MANIFEST.workloads)
    writer.add_delivery(DELIVERY.model_copy(update={"window": 3}))
    writer.settle(4.5)
    writer.close()

    run = folder.read()
    assert (run.settled_s, run.manifest.windows[-1], len(run.requests), len(run.deliveries)) == (
        4.5,
        added,
        6,
        2,
    )
    assert not (tmp_path / "windows.json").exists()
    assert open_run(tmp_path).deliveries == run.deliveries
