"""A quick calibration. Seeds are fixed, and each bound allows for the sampling error of so few runs."""

from tests.analysis.calibration import HARMLESS, MIXED, coverage, share, summaries
from tests.analysis.simulate import Fault


def test_harmless_faults_are_seldom_blamed():
    assert share(summaries(40, HARMLESS), "blamed", *HARMLESS) <= 0.10


def test_real_effects_are_found_and_their_intervals_hold_them():
    found = summaries(25, MIXED)
    assert share(found, "blamed", "c") >= 0.85
    assert share(found, "blamed", "b") >= 0.5
    assert share(found, "cleared", "b", "c") == 0
    assert coverage(found, MIXED) >= 0.92


def test_a_fault_that_is_severe_in_one_window_of_ten_is_never_cleared():
    found = summaries(15, {"rare": Fault(scale=10, every=10)}, blocks=10)
    assert share(found, "cleared", "rare") == 0
    assert any("strike rarely" in summary.attribution[0].reason for summary in found)


def test_carry_over_neither_frames_the_innocent_nor_passes_for_overload():
    found = summaries(20, HARMLESS | {"a": Fault(add_ms=300, lingers_s=2.5)})
    assert share(found, "blamed", *"bcde") <= 0.10
    assert not any(summary.workloads["api"].overloaded for summary in found)
    reported = [summary for summary in found if "a seems to outlast" in " ".join(summary.warnings)]
    assert len(reported) >= 15
    assert share(reported, "cleared", *HARMLESS) == 0
