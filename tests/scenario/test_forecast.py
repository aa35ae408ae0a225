from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan

CHAT = "workloads: {chat: {kind: llm, rate: 4/s}}\n"
FIVE = "faults: {" + ", ".join(f"{name}: {{kind: delay, link: wan}}" for name in "abcde") + "}\n"
P99 = "slos: [{workload: chat, ttft: {p99: 1s}}]\n"


def planned(tmp_path, text):
    (tmp_path / "s.yaml").write_text(text)
    return make_plan(load_scenario(tmp_path / "s.yaml"), 0)


def test_the_scarcest_sample_sets_the_time(tmp_path):
    plan = planned(tmp_path, CHAT + FIVE + P99)
    assert plan.forecast().because.endswith("of chat under 5 faults needs 1,495 requests: 10 min at 4/s.")
    assert (plan.forecast().in_words(), plan.warnings()) == ("about 10 min", [])


def test_with_requests_to_spare_the_test_sets_it(tmp_path):
    expected = planned(tmp_path, "workloads: {api: {kind: http, rate: 200/s}}\n" + FIVE).forecast()
    assert expected.in_words() == "35 s to 85 s"
    assert expected.because.startswith("Plain harm takes about 6 blocks")


def test_a_limit_that_is_too_short_is_warned_of(tmp_path):
    (warning,) = planned(tmp_path, CHAT + FIVE + P99 + "schedule: {max_duration: 3min}").warnings()
    assert "Raise max_duration to 10 min" in warning


def test_a_steady_run_takes_as_long_as_its_slos_need(tmp_path):
    assert planned(tmp_path, CHAT + P99).forecast().because.endswith("needs 299 requests: 75 s at 4/s.")
    assert planned(tmp_path, CHAT).forecast() is None


def test_an_slo_is_not_decided_part_of_the_way_through_a_ramp_or_a_trace(tmp_path):
    ramp = "workloads: {chat: {kind: llm, ramp: {from: 1/s, to: 100/s, over: 5min}}}\n"
    plan = planned(tmp_path, ramp + P99)
    assert plan.forecast() is None
    assert plan.traffic["chat"].notes[0].startswith("The run ends 30 s into a ramp of 300 s")

    (tmp_path / "trace.csv").write_text("timestamp\n" + "".join(f"{second}\n" for second in range(200)))
    plan = planned(tmp_path, "workloads: {chat: {kind: llm, trace: trace.csv, time_unit: s}}\n" + P99)
    assert (plan.schedule.until_decided, plan.schedule.duration_s) == (True, 60)
