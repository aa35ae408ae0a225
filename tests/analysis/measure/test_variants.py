"""Conditions with a mitigation or a later build are measured, but are neither faults nor controls."""

import pytest

from tailfault.analysis.analyse import analyse
from tailfault.analysis.measure.conditions import PlayedSchedule
from tests.analysis.simulate import Cameras, Fault, Fix, Pipeline, Stream, Unary, Users, simulate

SLOW = {"slow": Fault(add_ms=200)}
VARIANTS = ["slow with classes", "control with hedging", "control on new", "slow on new"]


@pytest.mark.parametrize(
    "workload", [Cameras(rate=40), Stream(rate=5), Users(users=1, think_ms=50), Pipeline(rate=10)]
)
def test_every_kind_of_workload_measures_them_and_attributes_only_the_plain_fault(workload):
    fixes = {"classes": Fix(Fault()), "hedging": Fix(against=("control",), extra=0.1)}
    analysis = analyse(simulate({"api": workload}, SLOW, fixes=fixes, builds={"new": 1.5}))
    assert [(row.fault, row.verdict) for row in analysis.summary.attribution] == [("slow", "blamed")]
    assert list(analysis.summary.workloads["api"].conditions) == ["control", "slow", *VARIANTS]
    assert {curve.condition for curve in analysis.tails} >= set(VARIANTS)


def test_a_slow_build_is_not_charged_to_the_control():
    run = simulate({"api": Cameras(rate=40, deadline_s=0.1)}, builds={"new": 20})
    result = analyse(run).summary.workloads["api"]
    assert result.conditions["control"].deadline_misses == 0
    assert result.cameras.longest_blind["control"] is None
    assert result.cameras.longest_blind["control on new"].length_s > 1


@pytest.mark.parametrize("extra", [None, 0.0])
def test_a_window_whose_mitigation_was_not_confirmed_is_void(extra):
    fixes = {"fix": Fix(extra=extra, unconfirmed=(2,))}
    schedule = PlayedSchedule.of(simulate({"api": Unary(rate=20)}, SLOW, fixes=fixes))
    void = [
        (window.block, window.condition) for window in schedule.settled_windows if schedule.problem(window)
    ]
    assert void == [(2, "slow with fix")]
