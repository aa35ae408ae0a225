from functools import cache

import pytest

from tailfault.analysis.analyse import analyse
from tests.analysis.simulate import Fault, Users, simulate, slo

FAULTS = {
    "slow": Fault(add_ms=20),
    "outage": Fault(stall_s=1.5, stall_from_s=0),
    "hiccup": Fault(stall_s=0.5),
    "rare": Fault(stall_s=1.5, stall_from_s=0, every=8),
    "placebo": Fault(),
}


@cache
def summary():
    limit = slo("shop", "latency", 95, 100, ("control", "hiccup", "slow"))
    return analyse(simulate({"shop": Users()}, FAULTS, objectives=[limit])).summary


def row(fault):
    return next(each for each in summary().attribution if each.fault == fault)


def test_a_closed_loop_is_attributed_and_flagged_and_is_never_behind():
    shop = summary().workloads["shop"]
    assert (row("slow").verdict, row("placebo").verdict) == ("blamed", "cleared")
    assert row("slow").fault_ms - row("slow").control_ms == pytest.approx(20, abs=4)
    assert summary().valid and shop.generator_kept_up and shop.offered_rps is None
    assert shop.closed_loop and row("slow").closed_loop and "closed-loop" in summary().headline
    assert any("understated" in warning for warning in summary().warnings)
    assert shop.conditions["control"].sent_rps == pytest.approx(4 / 0.013, rel=0.05)
    assert shop.conditions["slow"].sent_rps == pytest.approx(4 / 0.033, rel=0.05)


def test_a_fault_in_whose_windows_nothing_was_sent_is_blamed():
    assert summary().workloads["shop"].conditions["outage"].sent_rps == 0
    assert row("outage").verdict == "blamed" and 1500 <= row("outage").fault_ms < 1530


def test_a_stall_that_too_few_requests_met_to_move_the_p99_is_blamed():
    assert summary().workloads["shop"].conditions["hiccup"].metrics["latency"].percentiles["p95"].ms < 25
    assert row("hiccup").verdict == "blamed" and "stalled in 8 of 8 windows" in row("hiccup").reason


def test_one_stalled_window_stops_a_clearance():
    assert row("rare").verdict == "inconclusive" and "stalled in 1 of 8 windows" in row("rare").reason


def test_an_slo_does_not_pass_on_the_requests_that_a_stall_let_through():
    verdicts = {each.condition: each.verdict for each in summary().slos}
    assert verdicts == {"control": "pass", "slow": "pass", "hiccup": "inconclusive"}


def test_a_timeline_does_not_overlook_a_stall():
    run = simulate({"shop": Users()}, FAULTS, duration_s=20, timeline=[("hiccup", 10, 11.5)])
    (found,) = analyse(run).summary.attribution
    assert found.verdict == "inconclusive" and "stalled" in found.reason


def test_users_who_think_and_wait_long_are_not_taken_for_stalled():
    users = Users(users=30, think_ms=1000, path_ms=200)
    rows = [analyse(simulate({"shop": users}, {"placebo": Fault()}, seed=seed)) for seed in range(5)]
    assert sum(each.summary.attribution[0].verdict == "cleared" for each in rows) >= 4
