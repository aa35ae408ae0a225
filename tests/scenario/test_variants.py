"""Builds, hedging and failover, from a scenario to when each request goes where."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailfault.errors import BadInput
from tailfault.scenario.fitting import WindowNeeds
from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan
from tailfault.scenario.schedule import ScheduleSettings, conditions_of, make_schedule
from tailfault.scenario.variants import build_spans
from tests.draws import draws

HEAD = """
faults: {slow: {kind: delay, link: wan}}
schedule: {blocks: 2, window: 1s, washout: 1s}
simulator: {decode_step: 5ms}
workloads:
  health: {kind: http, url: "http://127.0.0.1:1/ready?deep=1", rate: 20/s}
"""
CHAT = "  chat: {kind: llm, model: small, headers: {Authorization: Bearer old-key}}\n"
RAG = "  rag: {kind: pipeline, stages: {find: {path: /find}, say: {prompt: hi}}}\n"


def planned(tmp_path, more, head=HEAD):
    (tmp_path / "s.yaml").write_text(head + more)
    return make_plan(load_scenario(tmp_path / "s.yaml"), 0)


def test_a_build_changes_where_requests_go_and_not_when(tmp_path, monkeypatch):
    monkeypatch.setenv("NEW_KEY", "new-key")
    builds = """
builds:
  old: http://127.0.0.1:2
  new:
    url: http://127.0.0.1:3
    model: large
    api_key_env: NEW_KEY
    workloads: {rag/find: "http://192.0.2.1:4"}
"""
    plan = planned(tmp_path, CHAT + RAG + builds)

    calls = {name: call for name, (_, call) in plan.calls().items()}
    assert calls["health"].target.shown == "http://127.0.0.1:2/ready?deep=1"
    assert calls["health on new"].target.shown == "http://127.0.0.1:3/ready?deep=1"
    assert plan.outside_hosts() == {"rag/find on new": "192.0.2.1"}
    assert b'"model":"large"' in calls["rag/say on new"].script.request(0)
    old, new = (calls[name].script.request(3) for name in ("chat", "chat on new"))
    assert b"new-key" in new and b"old-key" not in new
    assert old.partition(b"\r\n\r\n")[2].replace(b'"small"', b'"large"') == new.partition(b"\r\n\r\n")[2]
    assert all(
        np.array_equal(each.traffic.due_s, plan.traffic[each.workload].due_s) for each in plan.variants
    )


def test_the_saved_scenario_plays_the_same_and_holds_no_secret(tmp_path):
    more = """
builds:
  old: {simulator: {max_batch: 4}}
  new: {url: "http://127.0.0.1:3?token=hunter1", headers: {X-Api-Key: hunter2}}
  next: {workloads: {chat: "http://127.0.0.1:4?key=hunter3"}}
mitigations:
  spare: {kind: failover, standby: "http://127.0.0.1:5?sig=hunter4", stay: 2s}
  twice: {kind: hedge, url: "http://127.0.0.1:6?key=hunter5", workloads: chat}
"""
    plan = planned(tmp_path, CHAT + more)

    builds = [build.describe() for build in plan.scenario.outline.builds.values()]
    assert "hunter" not in repr((plan.resolved_yaml(), builds, plan.mitigations, plan.workloads))
    again = planned(tmp_path, plan.resolved_yaml(), head="")
    assert again.schedule.windows == plan.schedule.windows
    assert [each.rule for each in again.variants] == [each.rule for each in plan.variants]
    speeds = again.scenario.first_build.speeds(again.scenario.outline.simulator)
    assert (speeds.max_batch, speeds.decode_step) == (4, 0.005)
    lacking = {warning.split()[0] for warning in again.warnings() if "REDACTED" in warning}
    assert lacking == {"chat", "new", "next", "spare", "twice"}


def test_copies_are_announced_and_kept_to_their_windows_and_workloads(tmp_path):
    plan = planned(tmp_path, RAG + "mitigations: {twice: {kind: hedge, copies: 2, workloads: health}}")

    (variant,) = plan.variants
    windows = [window for window in plan.schedule.windows if window.condition == "slow with twice"]
    assert variant.spans_s == tuple((window.start_s - 0.5, window.handover_s) for window in windows)
    assert any("up to 40 more requests/s of health" in warning for warning in plan.warnings())


@settings(max_examples=draws(40), derandomize=True, deadline=None)
@given(st.integers(2, 4), st.integers(0, 999), st.sampled_from(["0s", "0.3s", "1s"]))
def test_each_window_and_half_the_washout_before_it_go_to_one_build(count, seed, washout):
    builds = list("abcd"[:count])
    asked = ScheduleSettings(blocks=3, window="0.7s", washout=washout, warmup="2s")
    schedule = make_schedule(asked, conditions_of({}, (), {}, builds), WindowNeeds(1, 10, 0, 0), seed)
    spans = {build: build_spans(schedule, build, builds) for build in builds[1:]}

    def serving(at_s):
        return [build for build, own in spans.items() for start_s, end_s in own if start_s <= at_s < end_s]

    for window in schedule.windows:
        for at_s in (window.start_s - 0.49 * asked.washout, window.start_s, window.end_s - 1e-6):
            assert serving(at_s) == ([window.build] if window.build else [])
    for own in spans.values():
        assert sum(min(end_s, 2) - start_s for start_s, end_s in own if start_s < 2) == pytest.approx(
            2 / count
        )


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ("builds: {old: {}}", "takes two"),
        ("builds: {old: {}, new: 'localhost:80'}", "builds.new.url: must start with http"),
        ("builds: {old: {}, new: {node: egde}}", 'did you mean "edge"'),
        ("builds: {old: {}, new: {workloads: {helth: {}}}}", 'did you mean "health"'),
        ("builds: {old: {}, new: {model: m}}", "no workload here names a model"),
        ("builds: {old: {}, new: {simulator: {max_batch: 1}}}", "every workload here has a url"),
        (RAG + "builds: {old: {}, new: 'http://127.0.0.1:1/v1'}", "rag has a `path` and a `url`"),
        ("  users: {kind: locustfile, file: users.py}\nbuilds: {old: {}, new: {}}", "is a locustfile"),
        (RAG + "mitigations: {m: {kind: hedge}}", "cannot copy the requests of rag, a pipeline"),
        ("mitigations: {m: {kind: hedge, after: 5s}}", "shorter than the timeout of health"),
        ("mitigations: {m: {kind: hedge, workloads: helth}}", 'did you mean "health"'),
        ("mitigations: {m: {kind: failover}}", "add standby: URL"),
        ("mitigations: {m: {kind: failover, node: edge, failures: 2}}", "add how long"),
    ],
)
def test_what_cannot_be_sent_is_refused(tmp_path, more, complaint):
    (tmp_path / "users.py").write_text("")
    with pytest.raises(BadInput, match=r"s\.yaml:\d+: ") as refusal:
        planned(tmp_path, more)
    assert complaint in str(refusal.value)
