from dataclasses import replace

import numpy as np
import pytest

from tailfault.analysis.analyse import analyse
from tests.analysis.simulate import Fault, Stream, Unary, recorded, simulate, slo

P99 = [slo("api", "latency", 99, 100)]
FAULTS = {"slow": Fault(add_ms=20), "placebo": Fault()}


@pytest.mark.parametrize("schedule", [{"faults": FAULTS}, {"duration_s": 30}])
@pytest.mark.parametrize(
    "workload",
    [Unary(service_ms=6), Unary(service_ms=6, timeout_s=60), Unary(failing=0.4), Stream(service_ms=70)],
    ids=["timing out", "backing up", "shedding", "streams"],
)
def test_an_overloaded_service_fails_and_that_is_said_first(workload, schedule):
    summary = analyse(simulate({"api": workload}, objectives=P99, **schedule)).summary
    assert (summary.verdict, summary.valid, summary.workloads["api"].overloaded) == ("fail", False, True)
    assert summary.headline.startswith("The simulated service cannot hold api")
    assert "was simulated" not in summary.headline
    assert {row.verdict for row in summary.attribution} <= {"invalid"}


def test_a_limit_that_a_growing_backlog_has_not_reached_yet_does_not_pass():
    objectives = [slo("api", "latency", 99, 50_000)]
    run = simulate({"api": Unary(service_ms=6, timeout_s=60)}, duration_s=20, objectives=objectives)
    (result,) = analyse(run).summary.slos
    assert result.verdict == "fail"
    assert "cannot hold this load" in result.reason


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (Fault(failing=1, lingers_s=8), "under outage, and never recovered"),
        (Fault(add_ms=600, lingers_s=8), "slow to recover"),
    ],
)
def test_a_fault_that_ruins_every_control_is_not_called_overload(fault, words):
    summary = analyse(simulate(faults={"outage": fault})).summary
    assert not summary.workloads["api"].overloaded
    assert (summary.attribution[0].verdict, summary.valid) == ("invalid", False)
    assert words in summary.headline


def test_a_stall_is_counted_in_full_and_is_no_overload():
    latencies_ms = [10] * 50 + [2010 - 20 * place for place in range(100)] + [10] * 50
    summary = analyse(recorded(latencies_ms, workload=Unary(timeout_s=5))).summary
    assert summary.workloads["api"].metrics["latency"].percentiles["p95"].ms == 1810
    assert summary.valid


def test_a_cold_start_is_no_overload():
    assert analyse(recorded([900] * 100 + [10] * 400)).summary.valid


def test_requests_that_we_never_sent_fail_nothing():
    run = recorded([10] * 600, objectives=P99, outcome=["ok", "not_sent"] * 300)
    summary = analyse(run).summary
    api = summary.workloads["api"]
    assert (api.generator_kept_up, api.overloaded, api.achieved_rps) == (False, False, 25)
    assert (api.failed, api.unsent) == (0, 300)
    assert (summary.verdict, summary.valid, summary.slos[0].verdict) == (
        "inconclusive",
        False,
        "inconclusive",
    )
    assert "50 requests/s offered, 25 achieved" in summary.headline


def test_our_own_backlog_is_not_laid_on_the_service():
    lag_ms = np.linspace(0, 900, 600)
    summary = analyse(recorded(lag_ms + 10, objectives=P99, lag_ms=lag_ms)).summary
    assert not summary.workloads["api"].overloaded
    assert summary.verdict == "inconclusive"
    assert summary.headline.startswith("The load generator fell behind")


def test_a_service_so_slow_that_we_run_out_of_sockets_is_still_overloaded():
    outcomes = ["ok"] * 60 + ["timeout", "not_sent"] * 270
    summary = analyse(
        recorded([10] * 20 + [*range(20, 980, 24)] + [None] * 540, objectives=P99, outcome=outcomes)
    ).summary
    assert (summary.verdict, summary.workloads["api"].overloaded) == ("fail", True)


def test_a_collapse_fails_only_the_limits_that_a_backlog_breaks():
    objectives = [slo("api", metric, 95, 100_000) for metric in ("ttft", "latency", "tpot", "jitter")]
    objectives += [slo("api", "failed", None, 0.5), slo("api", "failed", None, 1)]
    run = simulate({"api": Stream(service_ms=70)}, duration_s=30, objectives=objectives)
    verdicts = [result.verdict for result in analyse(run).summary.slos]
    assert verdicts == ["fail", "fail", "pass", "pass", "fail", "pass"]


@pytest.mark.parametrize(
    ("latencies_ms", "symptom"),
    [([10] * 100 + [251] * 400, "grew from 10 ms to 251 ms"), (([10] * 6 + [None]) * 70, "14% of its")],
    ids=["a step", "shedding"],
)
def test_a_service_that_levels_off_within_its_slos_passes_with_a_warning(latencies_ms, symptom):
    objectives = [slo("api", "latency", 75, 2000), slo("api", "failed", None, 0.25)]
    summary = analyse(recorded(latencies_ms, objectives=objectives)).summary
    assert (summary.verdict, summary.valid) == ("pass", True)
    assert any("met its SLOs" in warning and symptom in warning for warning in summary.warnings)
    assert analyse(recorded(latencies_ms)).summary.verdict == "inconclusive"


def test_shedding_within_the_slo_voids_only_the_attribution():
    run = simulate({"api": Unary(failing=0.2)}, FAULTS, objectives=[slo("api", "failed", None, 0.25)])
    summary = analyse(run).summary
    assert (summary.slos[0].verdict, summary.verdict) == ("pass", "inconclusive")
    assert {row.verdict for row in summary.attribution} == {"invalid"}


@pytest.mark.parametrize(
    ("columns", "headline"),
    [
        ({"outcome": "http_error", "error": "404 Not Found"}, "failed with http_error (404 Not Found)."),
        ({"outcome": ["timeout", "not_sent"] * 300}, "failed, 300 of 600 with timeout."),
    ],
)
def test_a_service_that_never_answered_is_not_called_overloaded(columns, headline):
    summary = analyse(recorded([None] * 600, objectives=P99, **columns)).summary
    assert summary.headline.startswith(f"Every request of api {headline}")
    assert (summary.verdict, summary.valid, summary.workloads["api"].overloaded) == ("fail", False, False)


def test_requests_that_left_no_record_are_missed():
    run = simulate(faults=FAULTS)
    summary = analyse(replace(run, request_columns=run.requests[::2])).summary
    assert "planned requests have no record" in summary.headline
    assert {row.verdict for row in summary.attribution} == {"invalid"}


@pytest.mark.parametrize("seed", range(4))
def test_a_backlog_of_few_and_long_answers_voids_every_verdict(seed):
    chat = Stream(rate=0.125, service_ms=16_000, length_s=8, timeout_s=120)
    summary = analyse(simulate({"api": chat}, FAULTS, window_s=16, washout_s=3, seed=seed)).summary
    assert not summary.valid and {row.verdict for row in summary.attribution} == {"invalid"}


def test_background_timeouts_that_run_into_a_fault_are_not_blamed_on_it():
    def verdict(seed):
        slow = Unary(rate=100, path_ms=1000, timeout_s=3, failing=0.05)
        run = simulate({"api": slow}, {"mild": Fault(add_ms=0.01)}, washout_s=0.1, seed=seed)
        latency_ms = run.requests.latency_ms.mask(run.requests.outcome != "ok", 3000)
        summary = analyse(replace(run, request_columns=run.requests.assign(latency_ms=latency_ms))).summary
        return summary.attribution[0].verdict

    assert [verdict(seed) for seed in range(20)].count("blamed") <= 2
