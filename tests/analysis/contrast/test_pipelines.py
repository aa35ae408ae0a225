from dataclasses import replace

import pandas as pd
import pytest

from tailfault.analysis.analyse import analyse
from tests.analysis.simulate import Fault, Pipeline, Stage, simulate, stopped
from tests.reports import runs

SLOW = {"slow": Fault(add_ms=20)}


def effect(fault):
    return next(each for each in runs.analysed("pipeline")[1].summary.pipelines if each.fault == fault)


def test_only_the_stage_that_a_fault_met_is_named():
    auth, retrieval, model = effect("far-index").stages
    assert effect("far-index").hit == ("retrieval",) and effect("placebo").hit == ()
    assert [each.added_ms for each in retrieval.times] == pytest.approx([40, 40], abs=3)
    assert (auth.packets, retrieval.packets, model.verdict) == (0, 8000, "not_shown")


def test_a_delay_that_three_stages_pay_is_tripled():
    median, tail = effect("far-site").amplification
    assert (median.percentile, tail.percentile) == (50, 99)
    assert (median.factor, tail.factor) == pytest.approx((3, 3), abs=0.3)
    assert 2.7 < median.interval[0] < median.factor < median.interval[1] < 3.3


def test_retries_that_hide_failures_from_the_user_still_show_the_stage():
    auth = effect("flaky-auth").stages[0]
    assert auth.verdict == "hit" and auth.control_retries == 0
    assert auth.fault_retries == pytest.approx(0.15 + 0.15**2, abs=0.05) and auth.fault_failed_share < 0.02
    assert effect("flaky-auth").amplification == ()


def test_a_stage_that_fails_is_censored_and_those_after_it_are_not_judged():
    _, retrieval, model = effect("index-down").stages
    assert (retrieval.verdict, retrieval.fault_failed_share, model.verdict) == ("hit", 1, "untested")
    assert all(each.fault_censored and each.added_ms is None for each in retrieval.times)
    assert effect("index-down").reason == "It hit retrieval. No request got as far as model."
    assert model.times[0].control_ms == pytest.approx(60, abs=3) and model.times[0].fault_ms is None


def with_injected(run, ms):
    faults = {name: info.model_copy(update={"injected_ms": ms}) for name, info in run.manifest.faults.items()}
    return replace(run, manifest=run.manifest.model_copy(update={"faults": faults}))


@pytest.mark.parametrize(
    ("fault", "percentiles"),
    [(Fault(), []), (Fault(add_ms=20, failing=0.05), [50])],
    ids=["none", "censored"],
)
def test_no_amplification_is_given_where_it_is_not_shown_or_is_censored(fault, percentiles):
    (found,) = analyse(with_injected(simulate({"rag": Pipeline()}, {"f": fault}), 20)).summary.pipelines
    assert [each.percentile for each in found.amplification] == percentiles


@pytest.mark.parametrize(
    "make",
    [
        lambda: simulate({"rag": Pipeline()}, SLOW, blocks=3),
        lambda: simulate({"rag": Pipeline()}, SLOW, duration_s=20, timeline=[("slow", 10, 14)]),
        lambda: simulate({"rag": Pipeline()}, {"slow": Fault(add_ms=20, unconfirmed=(0, 1, 2))}),
    ],
    ids=["short", "timeline", "unconfirmed"],
)
def test_without_enough_sound_blocks_there_are_figures_but_no_claim(make):
    (found,) = analyse(make()).summary.pipelines
    assert found.hit == () and found.amplification == () and found.reason.startswith("No stage is named")
    assert found.stages[0].times[0].added_ms == pytest.approx(20, abs=1)


def test_a_run_that_ended_before_its_first_block_has_no_figures():
    (found,) = analyse(stopped(simulate({"rag": Pipeline()}, SLOW), 1)).summary.pipelines
    assert {each.fault_ms for stage in found.stages for each in stage.times} == {None}


def test_our_own_lag_names_no_stage():
    (found,) = analyse(
        simulate({"rag": Pipeline()}, {"slow": Fault(add_ms=40, lag_ms=200)})
    ).summary.pipelines
    assert found.hit == () and found.amplification == ()


def test_a_stage_that_slowed_without_meeting_the_fault_is_a_knock_on():
    run = simulate({"rag": Pipeline()}, SLOW)
    spared = [each.model_copy(update={"packets": each.packets | {"rag/model": 0}}) for each in run.deliveries]
    (found,) = analyse(replace(run, deliveries=tuple(spared))).summary.pipelines
    assert [stage.verdict for stage in found.stages] == ["hit", "hit", "knock_on"]


def test_a_stage_runs_from_its_first_attempt_to_its_last_copy():
    attempts = [
        *[(1, 0, 0, 5, 10, "timeout"), (1, 0, 1, 15, 30, "ok"), (1, 1, 0, 5, 8, "ok")],
        *[(2, 0, 0, 5, 10, "http_error"), (2, 1, 0, 5, 10, "interrupted")],
        *[(3, 0, 0, 5, 90, "ok"), (3, 1, 0, 5, 99, "interrupted")],
        *[(4, 0, 0, 5, 7, "ok"), (4, 1, 0, 5, 7, "ok")] * 2,  # two requests that were due at one instant
    ]
    stages = pd.DataFrame(attempts, columns=["due_s", "copy", "attempt", "start_ms", "latency_ms", "outcome"])
    run = simulate({"rag": Pipeline(stages=(("search", Stage()),))}, duration_s=5)
    run = replace(run, stages=stages.assign(workload="rag", stage="search"))
    search = analyse(run).summary.workloads["rag"].stages["search"]
    assert (search.started, search.failed, search.cancelled, search.retries) == (5, 1, 1, 1)
    assert (search.time.count, search.time.max_ms) == (4, 40)
