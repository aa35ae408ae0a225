import numpy as np
import pandas as pd
import pytest
from hdrh.histogram import HdrHistogram
from hdrh.log import HistogramLogReader

from tailfault.reports import hlog
from tailfault.store.model import Ending
from tailfault.store.run import Run
from tests.reports import examples


def run_of(workload="cameras", settled_s=1e9, **columns):
    requests = pd.DataFrame({"workload": workload, "due_s": 0.5, "outcome": "ok"} | columns)
    manifest = examples.manifest(workload, streams="ttft_ms" in columns)
    return Run(manifest, requests, pd.DataFrame(), pd.DataFrame(), (), Ending(how="completed"), settled_s)


def blank():
    return HdrHistogram(hlog.LOWEST_NS, hlog.HIGHEST_NS, hlog.SIGNIFICANT_FIGURES)


@pytest.fixture
def read_back(tmp_path):
    def read(run):
        path = tmp_path / "latency.hlog"
        path.write_text("".join(hlog.hlog_lines(run)))
        reader = HistogramLogReader(path, blank())
        intervals = list(iter(reader.get_next_interval_histogram, None))
        reader.close()
        return intervals

    return read


def test_it_holds_what_the_library_would_record_one_by_one(read_back):
    ms = np.append(10 ** np.random.default_rng(1).uniform(-4, 7, 3000), [0, 1.048576, 1.048575])
    expected = blank()
    for each in ms:
        expected.record_value(int(each * 1e6))
    (written,) = read_back(run_of(latency_ms=ms))
    assert written.encode() == expected.encode()


def test_a_fast_failure_stands_at_the_timeout(read_back):
    (written,) = read_back(run_of(latency_ms=[10] * 90 + [1] * 10, outcome=["ok"] * 90 + ["http_error"] * 10))
    assert written.get_min_value() == pytest.approx(10e6, rel=1e-3)
    assert written.get_value_at_percentile(95) == pytest.approx(1e9, rel=1e-3)


def test_requests_fall_in_the_second_when_they_were_due_unless_their_fate_is_unknown(read_back):
    outcomes = ["ok", "ok", "interrupted", "ok", "ok"]
    run = run_of(due_s=[0, 0.9, 1.5, 3, 4.5], latency_ms=[900, 900, 5, 7, 7], outcome=outcomes, settled_s=4)
    intervals = read_back(run)
    assert [(each.get_start_time_stamp() / 1e3, each.get_total_count()) for each in intervals] == [
        (1767323045, 2),
        (1767323048, 1),
    ]
    assert intervals[1].get_max_value() == pytest.approx(7e6, rel=1e-3)


def test_a_stream_has_a_tag_a_metric_whatever_its_name(read_back):
    streams = {"ttft_ms": [30, 30], "tpot_ms": [15, np.nan], "max_gap_ms": [20, np.nan]}
    intervals = read_back(run_of("a b,\n", latency_ms=[90, 30], **streams))
    assert {each.get_tag(): each.get_total_count() for each in intervals} == {
        "a%20b%2C%0A.latency": 2,
        "a%20b%2C%0A.ttft": 2,
        "a%20b%2C%0A.tpot": 1,
        "a%20b%2C%0A.max_gap": 1,
    }


def test_no_requests_leave_a_header_that_names_the_unit(read_back):
    run = run_of(latency_ms=[])
    assert read_back(run) == []
    assert any(line.startswith("#") and "nanoseconds" in line for line in hlog.hlog_lines(run))
