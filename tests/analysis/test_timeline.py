import pytest

from tailfault.analysis.analyse import analyse
from tests.analysis.simulate import Fault, Stream, Unary, simulate, stopped

QUIET = Unary(service_ms=0.5, path_ms=28)


def judged(faults, timeline, workload=QUIET, duration_s=60):
    summary = analyse(simulate({"api": workload}, faults, timeline=timeline, duration_s=duration_s)).summary
    return summary, {row.fault: row for row in summary.attribution}


def test_a_slow_down_coincides_and_is_never_blamed():
    faults = {"slow": Fault(scale=2, lingers_s=1), "placebo": Fault()}
    summary, rows = judged(faults, [("slow", 15, 18), ("placebo", 39, 42)])
    assert [row.verdict for row in rows.values()] == ["coincided", "not_coincided"]
    assert rows["slow"].chance == pytest.approx(2 / (2 + 4 + 6 + 5))
    assert (rows["slow"].interval, rows["slow"].p_value, rows["slow"].recovery_s) == (None, None, 1)
    assert summary.headline.startswith("slow coincided with")
    assert summary.verdict == "pass"


def test_a_brief_stall_is_missed_but_its_worst_request_is_listed():
    _, rows = judged({"blip": Fault(stall_s=0.3)}, [("blip", 20, 26)])
    assert rows["blip"].verdict == "not_coincided"
    assert "the worst of the rest took 3" in rows["blip"].reason


def test_a_stall_of_long_streams_coincides():
    _, rows = judged({"flap": Fault(stall_s=0.3)}, [("flap", 20, 26)], Stream(length_s=10, rate=5))
    assert (rows["flap"].verdict, rows["flap"].endpoint) == ("coincided", "max_gap")


def test_an_overlap_is_named():
    _, rows = judged({"slow": Fault(scale=2), "placebo": Fault()}, [("slow", 20, 26), ("placebo", 21, 24)])
    assert "overlapped with slow" in rows["placebo"].reason


def test_with_no_fault_free_stretch_as_long_nothing_is_said():
    _, rows = judged({"slow": Fault(scale=2)}, [("slow", 5, 18)], duration_s=20)
    assert rows["slow"].verdict == "inconclusive"


@pytest.mark.parametrize("fault", [Fault(scale=2, unconfirmed=(0,)), Fault(only=()), Fault(lag_ms=50)])
def test_what_was_not_the_fault_is_invalid(fault):
    summary, rows = judged({"slow": fault}, [("slow", 20, 26)])
    assert (rows["slow"].verdict, summary.valid) == ("invalid", False)


def test_a_fault_that_the_run_never_reached_is_inconclusive():
    run = simulate(faults={"slow": Fault(scale=2)}, timeline=[("slow", 20, 26)], duration_s=40)
    assert analyse(stopped(run, 22)).summary.attribution[0].verdict == "inconclusive"
