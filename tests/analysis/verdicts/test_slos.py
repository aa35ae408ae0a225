from dataclasses import replace

import pytest

from tailfault.analysis.analyse import analyse
from tests.analysis.simulate import Fault, Stream, Unary, recorded, simulate, slo, stopped


def judged(latencies_ms, metric, percentile, limit, **settings):
    run = recorded(latencies_ms, objectives=[slo("api", metric, percentile, limit)], **settings)
    summary = analyse(run).summary
    return summary, summary.slos[0]


@pytest.mark.parametrize(
    ("latencies_ms", "percentile", "verdict", "value", "censored"),
    [
        ([10] * 90 + [None] * 10, 95, "fail", None, True),
        ([None] * 100, 99, "fail", None, True),
        ([10] * 298, 99, "inconclusive", None, False),
        ([10] * 299, 99, "pass", 10, False),
        ([50] * 299, 99, "pass", 50, False),
        ([10] * 99 + [80], 99, "inconclusive", None, False),
        ([10] * 96 + [80] * 4, 99, "fail", None, False),
        ([10] * 990 + [80] * 10, 99, "pass", 10, False),
        ([10] * 989 + [80] * 11, 99, "fail", 80, False),
        ([], 99, "inconclusive", None, False),
    ],
)
def test_a_latency_limit_of_50_ms(latencies_ms, percentile, verdict, value, censored):
    summary, result = judged(latencies_ms, "latency", percentile, 50)
    assert (result.verdict, result.value, result.censored) == (verdict, value, censored)
    assert summary.verdict == verdict


@pytest.mark.parametrize(
    ("failed", "requests", "limit", "verdict"),
    [
        (0, 10, 0, "pass"),
        (1, 1000, 0, "fail"),
        (0, 100, 0.01, "inconclusive"),
        (2, 100, 0.01, "inconclusive"),
        (5, 100, 0.01, "fail"),
        (21, 300, 0.07, "pass"),
        (22, 300, 0.07, "fail"),
        (0, 0, 0, "inconclusive"),
    ],
)
def test_a_limit_on_the_failed_share(failed, requests, limit, verdict):
    _, result = judged([None] * failed + [10] * (requests - failed), "failed", None, limit)
    assert result.verdict == verdict


def test_an_unusual_percentile_is_shown_as_it_was_judged():
    summary, result = judged([1 + number % 200 for number in range(1000)], "latency", 99.5, 500)
    assert result.value == summary.workloads["api"].metrics["latency"].percentiles["p99.5"].ms == 199


def test_jitter_compares_consecutive_requests_of_one_source():
    latencies_ms = [10, 100, 13, 103] * 50
    assert judged(latencies_ms, "jitter", 95, 5, source=[0, 1] * 100)[1].value == 3
    assert judged(latencies_ms, "jitter", 95, 5)[1].value == 93


def test_a_failure_counts_once_in_jitter():
    assert judged(([10] * 24 + [None]) * 8, "jitter", 95, 5)[1].value == 0


def test_deadline_misses_and_goodput():
    latencies_ms = [10] * 70 + [40] * 10 + [70] * 10 + [150] * 5 + [None] * 5
    objectives = [slo("api", "deadline_misses", None, 0.05), slo("api", "latency", 50, 20)]
    objectives.append(slo("api", "latency", 75, 50))
    summary = analyse(recorded(latencies_ms, objectives=objectives, workload=Unary(deadline_s=0.1))).summary
    assert (summary.slos[0].verdict, summary.slos[0].value) == ("fail", 0.1)
    assert (summary.workloads["api"].deadline_misses, summary.workloads["api"].goodput_rps) == (10, 40)


def test_a_stream_that_fails_after_its_first_token_meets_no_limit_on_ttft():
    _, result = judged([500] * 90 + [None] * 10, "ttft", 95, 100, workload=Stream(), ttft_ms=50.0)
    assert (result.verdict, result.value) == ("fail", 50)
    assert "10 of 100 requests failed" in result.reason


def test_streams_of_one_token_give_no_tpot_to_pass():
    _, result = judged([50] * 100, "tpot", 95, 100, workload=Stream(), ttft_ms=50.0)
    assert (result.verdict, result.samples) == ("inconclusive", 0)


def test_a_breach_that_is_only_our_send_lag_is_undecided():
    lag_ms = [60.0] * 10 + [0.0] * 390
    summary, result = judged([10 + lag for lag in lag_ms], "latency", 99, 50, lag_ms=lag_ms)
    assert (result.verdict, result.value, summary.valid) == ("inconclusive", 70, True)


def test_each_condition_is_judged_on_its_own_windows():
    faults = {"slow": Fault(add_ms=100), "idle": Fault(only=()), "unsure": Fault(unconfirmed=(3, 4, 5))}
    run = simulate(faults=faults, objectives=[slo("api", "latency", 99, 80, ("control", *faults))])
    summary = analyse(run).summary
    verdicts = {result.condition: result.verdict for result in summary.slos}
    assert verdicts == {"control": "pass", "slow": "fail", "idle": "inconclusive", "unsure": "inconclusive"}
    assert (summary.verdict, summary.valid) == ("fail", False)


def test_the_warm_up_is_counted_but_not_judged():
    run = recorded([None] * 50 + [10] * 300, objectives=[slo("api", "failed", None, 0)])
    summary = analyse(replace(run, manifest=run.manifest.model_copy(update={"warmup_s": 1}))).summary
    assert (summary.verdict, summary.slos[0].samples, summary.workloads["api"].failed) == ("pass", 300, 50)


@pytest.mark.parametrize(("limit", "verdict"), [(500, "inconclusive"), (5, "fail")])
def test_a_stopped_run_may_fail_but_never_passes(limit, verdict):
    run = stopped(simulate(duration_s=20, objectives=[slo("api", "latency", 99, limit)]), 10, "killed")
    summary = analyse(run).summary
    assert (summary.verdict, summary.slos[0].verdict) == (verdict, verdict)


@pytest.mark.parametrize(
    ("objective", "verdict"),
    [
        (("failed", None, 0.01), "pass"),
        (("latency", 99, 950), "pass"),
        (("latency", 99, 400), "fail"),
    ],
)
def test_control_does_not_fail_on_the_next_windows_fault(objective, verdict):
    slow = {"api": Unary(service_ms=0.5, path_ms=800)}
    run = simulate(slow, {"flap": Fault(cuts_in_flight=True)}, objectives=[slo("api", *objective)])
    (result,) = analyse(run).summary.slos
    assert (result.verdict, result.over_limit) == (verdict, verdict == "fail")


def test_a_fault_that_fails_only_on_the_next_one_is_undecided():
    faults = {"mild": Fault(add_ms=1), "flap": Fault(cuts_in_flight=True)}
    objectives = [slo("api", "failed", None, 0, ("mild",))]
    run = simulate({"api": Unary(service_ms=0.5, path_ms=800)}, faults, objectives=objectives)
    (result,) = analyse(run).summary.slos
    assert (result.verdict, result.qualified) == ("inconclusive", True)
    assert "another fault may have had a part" in result.reason
