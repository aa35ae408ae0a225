"""What the reports say of the schedule that was played."""

import re
from dataclasses import replace

import pytest

from tailfault.analysis.analyse import analyse
from tailfault.reports.run_report import report_junit, report_markdown
from tailfault.reports.sections.schedule import in_words, why_it_stopped
from tests.analysis.simulate import Fault, Unary, simulate, slo, stopped
from tests.analysis.until_decided import until_decided
from tests.reports import runs
from tests.reports.test_overview import said


def test_every_report_says_how_long_it_took_to_decide():
    analysis = runs.analysed("until_decided")[1]
    summary = analysis.summary
    for text in (
        said(analysis),
        report_markdown(summary),
        report_junit(summary).decode(),
        in_words(analysis),
    ):
        assert re.search(r"It ran for \d[^,]*, until everything was decided\.", text)


@pytest.mark.parametrize("faults", [{}, {"slow": Fault(add_ms=40)}], ids=["steady", "switchback"])
def test_a_run_that_ran_out_of_time_says_so(faults):
    scarce = [slo("api", "latency", 99.9, 500)]
    run = until_decided({"api": Unary(rate=20)}, faults, objectives=scarce, max_duration="90s").run
    assert why_it_stopped(analyse(run).summary).endswith("at max_duration before everything was decided.")


def test_a_run_that_gave_up_does_not_claim_to_have_decided():
    run = until_decided(faults={"elsewhere": Fault(add_ms=40, only=("nobody",))}).run
    assert why_it_stopped(analyse(run).summary).endswith("because more time would not decide the rest.")


def test_only_a_run_that_ended_by_itself_and_was_not_fixed_has_a_reason_to_stop():
    cut_short = stopped(runs.analysed("until_decided")[0], 10)
    assert (
        why_it_stopped(analyse(cut_short).summary) == why_it_stopped(runs.analysed("steady")[1].summary) == ""
    )


def test_a_fixed_schedule_in_words():
    assert in_words(runs.analysed("switchback")[1]) == (
        "8 shuffled blocks of 1.5 s windows, with washouts of 500 ms. "
        "2 min 11 s planned. The warm-up took 3 s."
    )


def test_blocks_that_differ_and_windows_that_are_void_are_told():
    run = simulate(faults={"a": Fault(add_ms=40, unconfirmed=(2,)), "b": Fault()}, blocks=9)
    first, second, *rest = (w for w in run.manifest.windows if (w.block, w.condition) != (8, "b"))
    windows = (
        first.model_copy(update={"washout_end_s": first.end_s + 0.25}),
        second.model_copy(update={"unrecovered_from": "a"}),
        *rest,
    )
    manifest = run.manifest.model_copy(update={"windows": windows, "blocks": 8})
    assert in_words(analyse(replace(run, manifest=manifest))).startswith(
        "9 shuffled blocks of 1.5 s windows, with washouts of 250 ms to 500 ms. "
        "1 of them took the place of void ones. Each condition is in 8 to 9 of the blocks. "
        "Void windows: 2 of 35, of which 1 began before the service had recovered."
    )
