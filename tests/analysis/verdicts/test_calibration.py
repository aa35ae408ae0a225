"""A quick calibration. Seeds are fixed, and each bound allows for the sampling error of so few runs."""

import pytest

from benchmarks.simulated.calibration import line
from benchmarks.simulated.calibration_cells import CELLS
from benchmarks.simulated.calibration_trials import Share
from tailfault.analysis.analyse import analyse
from tests.draws import draws

QUICK = {
    "until decided": (3, {"+25% found within 120 s": (0.6, 1), "+50% or +100% cleared": (0, 0)}),
    "60 s, harmless": (40, {"any of 5 harmless faults blamed": (0, 0.1)}),
    "60 s": (
        25,
        {
            "+50% found": (0.8, 1),
            "+100% found": (0.9, 1),
            "+50% or +100% cleared": (0, 0),
            "intervals that hold the truth": (0.9, 1),
        },
    ),
    "5 minutes": (5, {"+25% found": (0.8, 1)}),
    "rare harm": (10, {"tenfold in one window of ten, cleared": (0, 0)}),
    "batching server": (4, {"+50% found": (1, 1)}),
    "synchronised cameras": (4, {"+50% found": (1, 1)}),
    "carry-over": (
        10,
        {
            "carry-over reported": (0.8, 1),
            "any of 4 harmless faults blamed": (0, 0.1),
            "a harmless fault cleared": (0, 0.1),
            "called overloaded": (0, 0),
        },
    ),
    "our hiccups of 2-15 ms": (8, {"valid": (0.8, 1), "+100% found": (0.8, 1)}),
    "faults that starve us": (8, {"any of 4 faults that only make us lag blamed": (0, 0)}),
}


@pytest.mark.parametrize("name", QUICK)
def test_the_shares_are_as_calibrated(name):
    runs, bounds = QUICK[name]
    trials = [CELLS[name].trial(seed) for seed in range(draws(runs))]
    shares = {figure.what: figure.over(trials).value for figure in CELLS[name].figures}
    for what, (least, most) in bounds.items():
        assert least <= shares[what] <= most, what


@pytest.mark.parametrize("name", ["carry-over", "faults that starve us", "timeline", "server at 110% load"])
def test_a_trial_says_what_the_whole_analysis_does(name):
    trial, summary = CELLS[name].trial(0), analyse(CELLS[name].simulate(0)).summary
    assert trial.rows == {row.fault: row for row in summary.attribution}
    assert (trial.valid, trial.overloaded) == (summary.valid, summary.workloads["api"].overloaded)


def test_a_missed_target_is_printed_with_its_wilson_interval():
    (false_blame,) = CELLS["60 s, harmless"].figures
    assert line("", false_blame, Share(11, 200)).endswith("| 5.5% | 3.1% to 9.6% | at most 5%: MISSED |")
