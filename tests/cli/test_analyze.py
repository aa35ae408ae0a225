"""`tailfault analyze`, from other tools' files to verdicts."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tailfault.analysis.analyse import analyse
from tailfault.importers.imported_run import ImportOptions, import_run
from tailfault.store.reader import open_run
from tests.importers.logs import EPOCH, experiment, plain, write

FILES = ("--requests", "requests.csv", "--faults", "faults.csv")


def bring(folder, windows, start_s, latency_ms):
    requests = plain(folder / "requests.csv", start_s, latency_ms)
    return requests, write(folder / "faults.csv", "fault,start,end,block", windows)


def judged(folder, *files, **options):
    import_run(ImportOptions(*files, **options), folder / "out")
    summary = analyse(open_run(folder / "out")).summary
    return {row.fault: row.verdict for row in summary.attribution}, " ".join(summary.run.notes)


def test_a_randomised_log_is_blamed_and_its_folder_is_like_any_other(tailfault):
    folder = tailfault.folder
    bring(folder, *experiment())

    assert tailfault("analyze", *FILES, "--randomized", "--timeout", "1s", "--out", "out") == 0
    saved = (folder / "out/summary.json").read_text()
    slow, harmless = json.loads(saved)["attribution"]
    assert (slow["fault"], slow["verdict"], harmless["verdict"]) == ("slow", "blamed", "cleared")
    assert slow["effect"] == pytest.approx(2, abs=0.05)
    assert open_run(folder / "out").deliveries == ()
    assert "Nothing confirms that they were applied" in saved
    assert tailfault("report", "out") == 0
    assert (folder / "out/summary.json").read_text() == saved

    assert tailfault("analyze", "--requests", "out/requests.parquet", "--out", "alone") == 0
    assert json.loads((folder / "alone/summary.json").read_text())["workloads"]["requests"]["ok"] == 16_000
    assert tailfault("analyze", "--requests", "out/latency.hlog", *FILES[2:], "--out", "hlog") == 3
    assert "no fault was judged" in tailfault.output
    (tag,) = json.loads((folder / "hlog/percentiles.json").read_text())["tags"]
    assert (tag["tag"], tag["count"]) == ("requests.latency", 16_000)
    assert tag["max"]["ms"] == pytest.approx(66, rel=0.01)


def test_without_randomised_a_fault_only_coincides_however_often(tmp_path):
    verdicts, _ = judged(tmp_path, *bring(tmp_path, *experiment()))

    assert verdicts == {"slow": "coincided", "harmless": "not_coincided"}


@pytest.mark.parametrize("controls", [1, 3])
def test_any_number_of_controls_serves(tmp_path, controls):
    files = bring(tmp_path, *experiment(12, ("slow", "harmless", *["control"] * controls)))

    assert judged(tmp_path, *files, randomised=True)[0] == {"slow": "blamed", "harmless": "cleared"}


def test_a_fault_under_which_the_log_falls_silent_is_not_cleared(tmp_path):
    windows, start_s, latency_ms = experiment(16)
    silent = [start for name, start, _, block in windows if name == "harmless" and block in (3, 9)]
    kept = ~np.isin(start_s // 4 * 4, silent)
    verdicts, notes = judged(
        tmp_path, *bring(tmp_path, windows, start_s[kept], latency_ms[kept]), randomised=True
    )

    assert verdicts == {"slow": "blamed", "harmless": "inconclusive"}
    assert "no request in 2 of 64 windows (harmless)" in notes


def test_a_fault_that_the_log_never_reaches_does_not_pass(tailfault):
    bring(tailfault.folder, [("a", 10, 12, ""), ("late", 50, 52, "")], np.arange(0, 30, 0.02), [20] * 1500)

    assert tailfault("analyze", *FILES, "--out", "out") == 3
    rows = json.loads((tailfault.folder / "out/summary.json").read_text())["attribution"]
    assert {row["fault"]: row["verdict"] for row in rows}["late"] == "inconclusive"


def test_whole_second_stamps_do_not_spill_into_the_neighbours(tmp_path):
    windows, start_s, latency_ms = experiment()
    ends = (EPOCH + 0.6 + start_s + latency_ms / 1000).astype(int)
    rows = [("http_req_duration", end, ms, 200) for end, ms in zip(ends, latency_ms, strict=True)]
    requests = write(tmp_path / "k6.csv", "metric_name,timestamp,metric_value,status", rows)
    moved = [(name, EPOCH + 0.6 + start, EPOCH + 0.6 + end) for name, start, end, _ in windows]
    faults = write(tmp_path / "faults.csv", "fault,start,end", moved)

    assert judged(tmp_path, requests, faults, randomised=True)[0] == {"slow": "blamed", "harmless": "cleared"}


@pytest.mark.parametrize("endpoint", ["ttft", "latency"])
def test_a_log_with_first_tokens_is_judged_on_both_times(tmp_path, endpoint):
    windows, start_s, harmed_ms = experiment()
    requests, faults = bring(tmp_path, windows, start_s, harmed_ms)
    times = (100 + start_s % 1, harmed_ms / 10) if endpoint == "ttft" else (harmed_ms, 5 + start_s % 1)
    write(requests, "start,latency_ms,ttft_ms", zip(start_s, *times, strict=True))

    import_run(ImportOptions(requests, faults, randomised=True), tmp_path / "out")
    slow, harmless = analyse(open_run(tmp_path / "out")).summary.attribution
    assert (slow.verdict, slow.endpoint, harmless.verdict) == ("blamed", endpoint, "cleared")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([*FILES, "--timeout", "5"], "needs a unit"),
        ([*FILES, "--ttft"], "needs a ttft_ms column"),
        ([*FILES, "--randomised"], "faults.csv:3: this window overlaps the one at line 2"),
        ([*FILES[:2], "--randomised"], "give that too"),
        (["--requests", "absent.csv"], "No such file"),
    ],
)
def test_bad_input_leaves_nothing_behind(tailfault, options, message):
    bring(tailfault.folder, [("a", 0, 2, 1), ("control", 1, 3, 1)], [0, 5], [1, 1])

    assert tailfault("analyze", *options, "--out", "out") == 2
    assert message in tailfault.output and not (tailfault.folder / "out").exists()


def test_it_runs_without_locust_or_netlink(tmp_path):
    plain(tmp_path / "requests.csv", [0, 1], [1, 1])
    absent = ["locust", "gevent", "pyroute2", "scapy", "tailfault.agent", "tailfault.nodes"]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); from tailfault.cli.app import main; main()"
    )
    command = [sys.executable, "-c", code, "analyze", *FILES[:2], "--out", "out"]

    assert subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr == ""
    assert (tmp_path / "out/report.html").exists()
