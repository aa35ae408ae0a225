from pathlib import Path

import pytest

from tailfault import wording
from tailfault.analysis.model.measurements import Percentile
from tailfault.faults import fault
from tailfault.reports import cells
from tailfault.reports.sections import faults
from tailfault.reports.sections.stages import TimeCells
from tailfault.store.model import Objective
from tests.reports import examples


@pytest.mark.parametrize(
    ("ms", "written"),
    [
        (None, "no data"),
        (0, "0 ms"),
        (0.00004, "0.00004 ms"),
        (31.26, "31.3 ms"),
        (596, "596 ms"),
        (1e3, "1 s"),
    ],
)
def test_durations(ms, written):
    assert wording.duration(ms) == written


@pytest.mark.parametrize("digits", [2, 3])
@pytest.mark.parametrize(
    ("part", "written"),
    [(None, "no data"), (0, "0%"), (1e-7, "0.00001%"), (0.996, "99.6%"), (0.9996, ">99.9%"), (1, "100%")],
)
def test_a_share_is_never_rounded_to_none_or_all(part, written, digits):
    assert wording.percent(part, digits) == written


@pytest.mark.parametrize(
    ("fall", "size"), [(0.994, "99"), (0.996, "99.6"), (0.999, "99.9"), (0.99996, "99.996"), (1, "100")]
)
def test_a_change_of_nearly_all_is_never_rounded_to_all(fall, size):
    assert wording.change(-fall) == f"-{size}%"
    assert (wording.points(-fall), wording.points(fall)) == (f"-{size} points", f"+{size} points")


@pytest.mark.parametrize(
    ("share", "written"),
    [(0, "0%"), (0.01234, "1.23%"), (0.9996, "99.96%"), (0.999999, "99.9999%"), (1, "100%")],
)
def test_a_faults_share_is_never_rounded_to_all(share, written):
    assert fault.percent(share) == written


@pytest.mark.parametrize(
    ("effect", "written"),
    [(0.994, "+99%"), (0.996, "2x"), (1.43, "2.4x"), (8.97, "10x"), (14.78, "16x"), (1233.4, "1,234x")],
)
def test_a_change_is_a_multiple_from_a_doubling_up(effect, written):
    assert wording.change(effect) == written


@pytest.mark.parametrize(
    ("before", "after", "written"),
    [
        (34, 536, "34 ms to 536 ms (16x)"),
        (34, 41, "34 ms to 41 ms (+21%)"),
        (1500, 34, "1.5 s to 34 ms (-98%)"),
        (34, None, "34 ms to outright failure"),
        (float("inf"), 34, "outright failure to 34 ms"),
        (0, 2, "0 ms to 2 ms"),
    ],
)
def test_two_times_and_the_change_between_them(before, after, written):
    assert wording.from_to(before, after) == written


@pytest.mark.parametrize(
    ("after", "tested", "size"),
    [(1600, 14, "(16x)"), (102, -0.05, "(+2%)"), (103, 0.3, "(+3%; +30% block by block)")],
)
def test_a_tested_effect_is_given_where_the_times_tell_another_story(after, tested, size):
    assert wording.from_to(100, after, tested).endswith(size)


def test_an_effect_that_is_not_the_ratio_of_its_times_says_how_it_was_measured():
    row = examples.attribution("cameras", "slow", "blamed", control_ms=100, fault_ms=150, effect=0.45)
    exact = row.model_copy(update={"effect": 0.5})
    summary = examples.with_summary(examples.every_verdict(), attribution=(row, exact)).summary
    differs, agrees = (each.sentence for each in faults.fault_rows(summary))
    assert "100 ms to 150 ms, +45% block by block (" in differs and "100 ms to 150 ms, +50% (" in agrees


@pytest.mark.parametrize(("seconds", "written"), [(2.5, "2.5 s"), (59.7, "1 min"), (125, "2 min 5 s")])
def test_a_runs_length(seconds, written):
    assert wording.minutes(seconds) == written


@pytest.mark.parametrize(
    ("figure", "samples", "outcomes", "written"),
    [
        (Percentile(ms=None, censored=True), 100, {"ok": 90, "timeout": 10, "interrupted": 1}, "> timeout"),
        (Percentile(ms=None, censored=True), 100, {"ok": 90, "timeout": 1, "http_error": 9}, "failed"),
        (Percentile(ms=None), 20, {"ok": 20}, "too few"),
        (Percentile(ms=None), 0, {}, "no data"),
        (Percentile(ms=40, rough=True), 400, {"ok": 400}, "~40 ms"),
    ],
)
def test_a_percentile_says_why_it_has_no_plain_value(figure, samples, outcomes, written):
    assert cells.percentile(figure, samples, outcomes) == written


@pytest.mark.parametrize(
    ("ends", "written"),
    [
        ((-0.04, 12.5), "-4% to 14x"),
        ((0.3, None), "+30% or more"),
        ((None, -0.001), "0% or less"),
        ((None, None), "unbounded"),
    ],
)
def test_intervals(ends, written):
    assert wording.interval(ends) == written


@pytest.mark.parametrize(("value", "written"), [(50, "50 ms"), (50.004, "50.004 ms"), (61.234, "61.2 ms")])
def test_a_judged_value_can_be_told_from_its_limit(value, written):
    objective = Objective(workload="w", metric="latency", percentile=99, limit=50, during=())
    assert cells.judged(value, objective) == written


def test_a_row_about_failures_speaks_in_shares():
    row = examples.attribution("cameras", "hole", "blamed", endpoint="failed", fault_failed_share=0.025)
    summary = examples.with_summary(examples.every_verdict(), attribution=(row,)).summary
    assert faults.fault_rows(summary)[0].figures == faults.EffectRow(
        "failed share", "0%", "2.5%", "+2.5 points", ""
    )


def test_a_stages_own_time_never_stands_for_what_was_added():
    assert TimeCells(control="failed", faulted="20 ms", added="").added_alone == "no data"
    assert TimeCells(control="20 ms", faulted="failed", added="", fault_censored=True).added_alone == "failed"


def test_a_command_can_be_pasted_whatever_its_folder_is_called():
    assert wording.command_on(Path("-a $(id)"), "report") == "tailfault report './-a $(id)'"
