"""Plans that replay an incident: its series, its arrivals and what was recorded of it."""

import json

import numpy as np
import pytest
from pytest import approx

from tailfault.errors import BadInput
from tailfault.scenario import plan as planning
from tailfault.scenario.listing import changes_by_node
from tailfault.scenario.loading import load_scenario

STARTS_S = np.round(np.r_[0.75 + np.arange(100) / 100, 6 + np.arange(100) / 50], 6)
API = {"kind": "http", "trace": "requests.csv", "replay": "recorded"}
TIMELINE = {"duration": "10s", "timeline": [{"fault": "path", "at": "0s", "for": "10s"}]}


@pytest.fixture
def plan(tmp_path):
    rows = "".join(f"{at_s},{5 + row},{row != 3}\n" for row, at_s in enumerate(STARTS_S))
    (tmp_path / "requests.csv").write_text("start,latency_ms,ok\n" + rows)
    (tmp_path / "rtt.csv").write_text("at_s,rtt_ms\n0.5,10\n1.5,\n2.5,30\n99,1\n")
    (tmp_path / "late.csv").write_text("at_s,rtt_ms\n50,10\n")
    (tmp_path / "path.csv").write_text("at_s,delay_ms\n" + "".join(f"{n / 20},{n % 7}\n" for n in range(200)))

    def planned(**keys):
        faults = {"path": {"kind": "replay", "link": "wan", "series": "path.csv"}}
        scenario = {"workloads": {"api": API}, "faults": faults, "schedule": TIMELINE, **keys}
        (tmp_path / "incident.yaml").write_text(json.dumps(scenario))
        return planning.make_plan(load_scenario(tmp_path / "incident.yaml"), seed=1)

    return planned


@pytest.mark.parametrize("kind", ["http", "llm"])
def test_requests_are_due_exactly_when_they_were_recorded(plan, kind):
    assert plan(workloads={"api": {**API, "kind": kind}}).traffic["api"].due_s == approx(STARTS_S, abs=1e-9)


@pytest.mark.parametrize("kind", ["http", "llm"])
@pytest.mark.parametrize("load", [0.25, 1.5, 3])
def test_load_changes_how_many_come_and_not_when(plan, kind, load):
    due_s = plan(workloads={"api": {**API, "kind": kind}}, load=f"{load}x").traffic["api"].due_s

    assert np.histogram(due_s, [0, 0.75, 1.8, 6, 8.1, 10])[0].tolist() == [0, 100 * load, 0, 100 * load, 0]
    assert (np.diff(due_s) > 0).all()


def test_a_switchback_gives_each_window_the_same_stretch_and_a_block_the_same_requests(plan):
    planned = plan(schedule={"blocks": 4, "window": "1s"}, recorded={"requests": "requests.csv"})
    windows, due_s = planned.schedule.windows, planned.traffic["api"].due_s

    played = [
        [step.change for _, index, step in planned.steps if index == w.index] for w in windows if w.faults
    ]
    assert len(played[0]) == 20 and played == 4 * played[:1]
    sent = [np.count_nonzero((due_s >= w.start_s) & (due_s < w.end_s)) for w in windows[:3]]
    assert sent[0] > 0 and sent == 3 * sent[:1]
    assert planned.recordings == ()
    assert "from 0us to 1s in each of its windows" in " ".join(planned.warnings())
    assert "not compared with `recorded`" in " ".join(planned.warnings())


def test_a_series_is_listed_in_one_line(plan):
    ((line,),) = changes_by_node(plan()).values()

    assert line.when == "0 to 10s, the first of 200 values"


def test_a_series_too_long_for_the_plan_is_merged_and_says_so(plan, monkeypatch):
    monkeypatch.setattr(planning, "MOST_REPLAYED_STEPS", 60)
    planned = plan()

    assert 20 < len(planned.steps) <= 60
    assert f"path merges 200 values of path.csv into {len(planned.steps)}" in " ".join(planned.warnings())
    assert "merged into steps of 160ms" in planned.faults["path"].description
    assert "resolution: 160ms" in planned.resolved_yaml()


def test_recordings_keep_the_runs_clock_and_count_failures_as_infinite(plan):
    requests, probes = plan(recorded={"requests": "requests.csv", "rtt": "rtt.csv"}).recordings

    assert requests.at_s == approx(STARTS_S) and requests.ms[:5].tolist() == [5, 6, 7, np.inf, 9]
    assert (probes.at_s.tolist(), probes.ms.tolist()) == ([0.5, 1.5, 2.5], [10, np.inf, 30])


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"recorded": {"workload": "api"}}, "needs `requests`"),
        ({"recorded": {"rtt": "rtt.csv", "workload": "apy"}}, 'there is no workload "apy"'),
        ({"recorded": {"rtt": "rtt.csv"}, "workloads": {"api": API, "more": API}}, "needs `workload`"),
        ({"recorded": {"rtt": "path.csv"}}, "recorded.rtt: .*needs the columns at_s and rtt_ms"),
        ({"recorded": {"rtt": "late.csv"}}, "none is in the run's 10 s"),
        ({"faults": {}, "schedule": {"duration": "0.5s"}}, "workloads.api: .*none is in the run's 0.5 s"),
    ],
)
def test_what_cannot_be_replayed_is_refused(plan, keys, complaint):
    with pytest.raises(BadInput, match=complaint):
        plan(**keys)
