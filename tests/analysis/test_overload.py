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
    assert {row.verdict for row in summary.attribution} <= {"invalid"}


def test_a_limit_that_a_growing_backlog_has_not_reached_yet_does_not_pass():
    objectives = [slo("api", "latency", 99, 50_000)]
    run = simulate({"api": Unary(service_ms=6, timeout_s=60)}, duration_s=20, objectives=objectives)
    (result,) = analyse(run).summary.slos
    assert result.verdict == "fail"
    assert "cannot hold this load" in result.reason


@pytest.mark.parametrize("fault", [Fault(failing=1, lingers_s=8), Fault(add_ms=600, lingers_s=8)])
def test_a_fault_that_ruins_every_control_is_not_called_overload(fault):
    summary = analyse(simulate(faults={"outage": fault})).summary
    assert not summary.workloads["api"].overloaded
    assert (summary.attribution[0].verdict, summary.valid) == ("invalid", False)
    assert "slow to recover" in summary.headline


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
    assert (api.generator_kept_up, api.overloaded, api.achieved_rps, api.failed) == (False, False, 25, 300)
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
    run = recorded([None] * 600, objectives=P99, outcome=["timeout", "not_sent"] * 300)
    summary = analyse(run).summary
    assert (summary.verdict, summary.workloads["api"].overloaded) == ("fail", True)


def test_requests_that_left_no_record_are_missed():
    run = simulate(faults=FAULTS)
    summary = analyse(replace(run, requests=run.requests[::2])).summary
    assert "planned requests have no record" in summary.headline
    assert {row.verdict for row in summary.attribution} == {"invalid"}
