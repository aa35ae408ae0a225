"""What the live view shows, what `abort_if` decides, and who is found frozen, from made-up records."""

import numpy as np
import pyarrow as pa
import pytest
from rich.console import Console

from tailfault.cli.live import LiveView
from tailfault.experiments.live.heartbeats import Heartbeats, Watermark
from tailfault.experiments.live.limits import AbortWatch
from tailfault.experiments.live.progress import ProgressTracker, RecentStats, by_workload
from tailfault.records import Sample
from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan
from tailfault.scenario.scheduler import Scheduler
from tailfault.store.spool import conform
from tailfault.store.tables import REQUESTS

SCENARIO = """
lab: none
workloads:
  api: {kind: http, rate: 100/s, arrivals: constant}
  chat: {kind: llm, rate: 1/s}
schedule: {duration: 20s}
abort_if: [{workload: api, failed: 20%, latency: {p50: 100ms}, over: 1s}]
"""
AFTER_A_FAULT = """
workloads: {api: {kind: http, rate: 2/s}}
faults: {far: {kind: delay, link: wan}}
schedule: {duration: 20s, washout: 0s, timeline: [{fault: far, at: 5s, for: 5s}]}
"""


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    path = tmp_path_factory.mktemp("watchers") / "scenario.yaml"
    path.write_text(SCENARIO)
    return make_plan(load_scenario(path), 1)


def tracker_of(plan):
    return ProgressTracker(plan, Scheduler(plan.schedule, plan.scenario.played, plan.seed))


def ended(now_s, workload, latency_ms, outcome="ok", **more):
    count = len(latency_ms)
    columns = {"workload": [workload] * count, "outcome": [outcome] * count, "latency_ms": latency_ms}
    columns |= {"due_s": [now_s] * count, **more}
    return by_workload(now_s, conform(pa.table(columns), REQUESTS))


def test_the_meter_shows_the_last_two_seconds_and_all_failures(plan):
    tracker = tracker_of(plan)
    tracker.add(1, ended(1, "api", [5.0] * 3, "timeout"))
    assert tracker.progress(1).recent == {
        "api": RecentStats(3, None, True, 3),
        "chat": RecentStats(0, None, False, 0),
    }

    tracker.add(4, ended(4, "api", np.arange(200.0, 0, -1)) | ended(4, "chat", [900.0], ttft_ms=[40.0]))
    assert tracker.progress(4).recent == {
        "api": RecentStats(100, 198, False, 3),
        "chat": RecentStats(0.5, 40, False, 0),
    }


def test_unsent_requests_are_neither_failed_nor_slow(plan):
    tracker = tracker_of(plan)
    tracker.add(3, ended(3, "api", [5.0] * 4))
    tracker.add(3, ended(3, "api", [900.0] * 6, "not_sent"))

    assert tracker.progress(3).recent["api"] == RecentStats(2, 5, False, failed_so_far=0, unsent_so_far=6)


def test_a_control_window_is_not_shown_with_the_tail_of_the_fault_before_it(tmp_path):
    (tmp_path / "scenario.yaml").write_text(AFTER_A_FAULT)
    tracker, screen = (
        tracker_of(make_plan(load_scenario(tmp_path / "scenario.yaml"), 1)),
        Console(record=True),
    )
    view = LiveView(screen, yes=True)

    tracker.add(10.5, ended(10.5, "api", [820.0] * 2, due_s=[9.5] * 2))
    view.show(tracker.progress(10.5))
    tracker.add(11.5, ended(11.5, "api", [0.4] * 2, due_s=[11.4] * 2))
    view.show(tracker.progress(11.5))

    assert [line.partition("left, ")[2] for line in screen.export_text().splitlines()] == [
        "control | api 1/s, p99 820 ms (earlier windows), 0 failed so far",
        "control | api 2/s, p99 0.4 ms, 0 failed so far",
    ]


@pytest.mark.parametrize(
    ("latency_ms", "outcome", "reason", "by_s"),
    [
        (10, "ok", None, None),
        (10, "not_sent", None, None),
        (10, "http_error", "requests of api failed in 1 s", 5.4),
        (300, "ok", "requests of api took over 100ms in 1 s", 6.3),
        (None, "never", "requests of api took over 100ms in 1 s", 6.3),
    ],
)
def test_a_limit_trips_soon_after_things_go_wrong_at_five_seconds(plan, latency_ms, outcome, reason, by_s):
    watch, schedule, breaches = AbortWatch(plan), plan.traffic["api"].due_s, {}
    for tenth in range(1, 100):
        now_s = tenth / 10
        due_s = schedule[(schedule >= (tenth - 1) / 10) & (schedule < now_s)]
        took_ms, how = (10, "ok") if now_s <= 5 else (latency_ms, outcome)
        records = ended(now_s, "api", [took_ms] * len(due_s), how, due_s=due_s) if took_ms else {}
        watch.add(now_s, records)
        if breach := watch.breach(now_s):
            breaches[now_s] = breach

    if reason is None:
        assert not breaches
    else:
        assert 5 < min(breaches) <= by_s and breaches[min(breaches)].endswith(reason)


def test_requests_that_no_worker_was_given_in_time_are_not_slow(plan):
    watch = AbortWatch(plan)
    watch.set_end(0, 0.01)
    assert watch.breach(5) is None
    watch.set_end(5.5, 20)
    assert watch.breach(6) is None and watch.breach(8).endswith("took over 100ms in 1 s")


def test_nothing_is_vouched_for_once_the_relay_freezes_and_ten_seconds_end_the_run():
    heartbeats, failures = Heartbeats(), {}
    for second in range(1, 20):
        alive = ["simulator", "relay"] if second <= 5 else ["simulator"]
        failures[second] = heartbeats.hear(second, [Sample(second, source, "lag_ms", 1) for source in alive])
        heartbeats.add(second + 0.1, Watermark(settled_s=second))

    assert heartbeats.confirmed == Watermark(settled_s=4)
    assert (failures[15], failures[16]) == (None, "the relay said nothing for 10 s")


def test_nor_past_the_last_word_of_an_agent():
    heartbeats = Heartbeats()
    for second in range(1, 9):
        heartbeats.add(second + 0.1, Watermark(settled_s=second), agents_heard_s=min(second, 3))
    assert heartbeats.confirmed.settled_s == 2


def test_a_pause_of_the_controllers_own_is_nobodys_silence():
    heartbeats = Heartbeats()
    heartbeats.hear(1, [Sample(1, "relay", "lag_ms", 1)])
    assert heartbeats.hear(60, []) is None


def test_with_no_server_of_ours_the_workers_word_is_enough():
    heartbeats = Heartbeats()
    heartbeats.hear(1, [])
    heartbeats.add(1, Watermark(1, finished=True))
    assert heartbeats.confirmed.finished
