from dataclasses import replace

import pytest

from tailfault.analysis.analyse import analyse
from tailfault.analysis.measure.conditions import Contrast, PlayedSchedule
from tests.analysis.simulate import Fault, Stream, Unary, imported, simulate, slo, stopped

QUIET = Unary(service_ms=0.5, path_ms=28)
"""A p99 of about 30 ms that hardly varies."""


def judged(faults, workload=QUIET, **settings):
    summary = analyse(simulate({"api": workload}, faults, **settings)).summary
    return summary, {row.fault: row for row in summary.attribution}


def test_faults_are_measured_and_ranked():
    faults = {
        "placebo": Fault(),
        "slight": Fault(scale=1.05),
        "slow": Fault(add_ms=20),
        "bad": Fault(scale=3),
    }
    summary, rows = judged(faults)
    assert list(rows)[:2] == ["bad", "slow"]
    assert [row.verdict for row in rows.values()] == ["blamed", "blamed", "cleared", "cleared"]
    assert rows["slow"].fault_ms - rows["slow"].control_ms == pytest.approx(20, abs=1)
    assert rows["bad"].interval[0] < 2 < rows["bad"].interval[1] < 2.1
    assert rows["bad"].p_value == pytest.approx(4 * 3**-8)
    assert rows["slight"].interval[0] > 0
    assert (summary.verdict, summary.valid) == ("pass", True)
    assert summary.headline.startswith(
        "2 of 4 faults are to blame; the worst, bad, raised the typical p99 latency"
    )
    assert "simulated" in summary.headline


def test_timeouts_censor_the_window_and_make_the_effect_a_lower_bound():
    _, rows = judged({"hole": Fault(add_ms=5000, share=0.3)})
    row = rows["hole"]
    assert (row.verdict, row.fault_ms, row.lower_bound, row.interval[1]) == ("blamed", None, True, None)
    assert row.fault_failed_share == pytest.approx(0.3, abs=0.03)
    assert row.effect == pytest.approx(1000 / row.control_ms - 1, rel=0.05)


def test_a_stream_that_times_out_while_flowing_counts_against_its_longest_wait():
    run = simulate({"api": Stream(timeout_s=2)}, {"hole": Fault(), "next": Fault()})
    requests, gaps = run.requests.astype({"outcome": str}), run.gaps.copy()
    for window in [window for window in run.manifest.windows if window.condition == "hole"]:
        held = requests.due_s.between(window.start_s + 0.2, window.end_s - 0.2)
        requests.loc[held, ["outcome", "ttft_ms"]] = ["timeout", 1950.0]
        theirs = gaps.due_s.isin(requests.due_s[held])
        gaps.loc[theirs, "began_s"] = gaps.due_s[theirs] + 1.99
        gaps.loc[theirs, "fatal"] = True

    summary = analyse(replace(run, request_columns=requests, gap_columns=gaps)).summary

    rows = {row.fault: row for row in summary.attribution}
    assert (rows["hole"].verdict, rows["hole"].control_failed_share) == ("blamed", 0)
    assert rows["next"].fault_failed_share == 0


def test_failures_too_few_to_reach_p99_are_blamed_on_the_failed_share():
    summary, rows = judged({"lossy": Fault(failing=0.004)}, replace(QUIET, rate=1000, service_ms=0.1))
    assert (rows["lossy"].verdict, rows["lossy"].endpoint) == ("blamed", "failed")
    assert "the failed share of api from 0%" in summary.headline


def test_background_failures_lower_the_percentile():
    summary, rows = judged({"slow": Fault(scale=2)}, replace(QUIET, failing=0.02))
    assert (rows["slow"].verdict, rows["slow"].percentile) == ("blamed", 95)
    assert rows["slow"].effect == pytest.approx(1, abs=0.05)
    assert summary.valid
    assert any("failed while no fault was on" in warning for warning in summary.warnings)


def test_a_noisy_result_says_how_many_blocks_would_settle_it():
    summary, rows = judged({"mild": Fault(scale=1.15)}, Unary(service_ms=3.8))
    assert rows["mild"].verdict == "inconclusive"
    assert rows["mild"].blocks_to_settle > 8
    assert f"{rows['mild'].blocks_to_settle} blocks would settle it" in rows["mild"].reason
    assert summary.verdict == "pass"


def test_a_schedule_too_short_neither_blames_nor_clears():
    summary, rows = judged({"bad": Fault(scale=5), "placebo": Fault()}, blocks=3)
    assert {(row.verdict, row.p_value) for row in rows.values()} == {("inconclusive", None)}
    assert (summary.verdict, summary.valid) == ("inconclusive", False)


@pytest.mark.parametrize(("unconfirmed", "verdict"), [((0, 1), "blamed"), ((0, 1, 2), "invalid")])
def test_unconfirmed_windows_void_their_blocks(unconfirmed, verdict):
    summary, rows = judged({"slow": Fault(scale=2, unconfirmed=unconfirmed), "placebo": Fault()})
    assert (rows["slow"].verdict, rows["slow"].void_blocks) == (verdict, len(unconfirmed))
    assert (rows["placebo"].verdict, rows["placebo"].void_blocks) == ("cleared", 0)
    assert summary.valid == (verdict == "blamed")


def test_a_fault_that_no_agent_reported_is_invalid():
    run = replace(simulate(faults={"slow": Fault(scale=2)}), deliveries=())
    (row,) = analyse(run).summary.attribution
    assert (row.verdict, row.effect) == ("invalid", None)


def test_a_fault_is_invalid_on_the_workload_that_it_did_not_meet():
    summary = analyse(simulate({"a": QUIET, "b": QUIET}, {"slow": Fault(scale=2, only=("a",))})).summary
    assert [(row.workload, row.verdict) for row in summary.attribution] == [("a", "blamed"), ("b", "invalid")]
    assert summary.attribution[1].reason.startswith("Not exercised")
    assert summary.attribution[1].control_ms == pytest.approx(30, abs=2)
    assert summary.valid


def test_empty_windows_clear_nothing():
    _, rows = judged({"placebo": Fault()}, replace(QUIET, rate=0.5))
    assert rows["placebo"].verdict == "inconclusive"
    assert "Lengthen the window" in rows["placebo"].reason


def test_requests_that_outlast_most_of_a_window_clear_nothing():
    _, rows = judged({"placebo": Fault()}, replace(QUIET, path_ms=1300, timeout_s=5))
    assert rows["placebo"].verdict == "inconclusive"
    assert "Set the schedule's window to 6s" in rows["placebo"].reason


@pytest.mark.parametrize("cuts_streams", [False, True])
def test_a_flap_that_stalls_long_streams_is_blamed_and_the_placebo_is_not(cuts_streams):
    faults = {"flap": Fault(stall_s=0.4, cuts_streams=cuts_streams), "placebo": Fault()}
    objectives = [slo("api", "max_gap", 90, 100)]
    summary, rows = judged(faults, Stream(length_s=10, rate=10, service_ms=2), objectives=objectives)
    assert (rows["flap"].verdict, rows["flap"].endpoint) == (
        "blamed",
        "failed" if cuts_streams else "max_gap",
    )
    assert (rows["flap"].control_failed_share, rows["flap"].fault_failed_share > 0.5) == (0, cuts_streams)
    assert rows["placebo"].verdict == "cleared"
    assert "Not judged: whole-answer time" in rows["placebo"].reason
    assert rows["placebo"].endpoints[0].control_ms < 100
    assert not summary.workloads["api"].overloaded
    assert summary.slos[0].verdict == "pass"


def test_a_stream_with_no_token_fails_in_the_window_in_which_it_was_due():
    _, rows = judged({"refuse": Fault(failing=1)}, Stream())
    row = rows["refuse"]
    assert (row.verdict, row.endpoint, row.control_failed_share) == ("blamed", "failed", 0)
    assert row.fault_failed_share > 0.9


def test_a_failed_stream_with_no_fatal_gap_on_record_still_counts():
    run = simulate({"api": Stream()}, {"flap": Fault(stall_s=0.2, cuts_streams=True)})
    (row,) = analyse(replace(run, gap_columns=run.gaps[~run.gaps.fatal])).summary.attribution
    assert row.fault_failed_share > 0.1


def test_routine_hiccups_void_nothing():
    summary, rows = judged({"slow": Fault(add_ms=20), "placebo": Fault()}, hiccups_ms=(2, 5))
    assert [(row.verdict, row.void_blocks) for row in rows.values()] == [("blamed", 0), ("cleared", 0)]
    assert summary.own_lag_ms["simulator"] == pytest.approx(5, abs=0.2)


def test_lag_that_is_small_beside_the_effect_is_only_reported():
    summary, rows = judged({"flood": Fault(add_ms=200, lag_ms=12)})
    assert (rows["flood"].verdict, rows["flood"].void_blocks) == ("blamed", 0)
    assert any("up to 12 ms late (simulator)" in warning for warning in summary.warnings)


def test_a_fault_that_only_starves_us_is_not_blamed():
    summary, rows = judged({"flood": Fault(lag_ms=40), "placebo": Fault()})
    assert (rows["flood"].verdict, rows["flood"].void_blocks) == ("invalid", 8)
    assert rows["placebo"].verdict == "cleared"
    assert not summary.valid


def test_lag_in_every_window_clears_nothing():
    run = simulate({"api": QUIET}, {"placebo": Fault()})
    (row,) = analyse(replace(run, telemetry=run.telemetry.assign(value=25.0))).summary.attribution
    assert row.verdict == "inconclusive"
    assert "could hide" in row.reason


def test_a_stopped_run_is_judged_on_its_whole_blocks():
    run = stopped(simulate({"api": QUIET}, {"slow": Fault(scale=2)}), 3 + 6 * 6 + 3)
    summary = analyse(run).summary
    (row,) = summary.attribution
    assert (row.verdict, row.blocks) == ("blamed", 6)
    assert (summary.verdict, summary.valid) == ("inconclusive", False)
    assert summary.headline.startswith("The run was interrupted")


def test_a_blamed_placebo_spoils_the_run_and_leads_the_headline():
    run = simulate({"api": QUIET}, {"nothing": Fault(scale=3)})
    placebo = run.manifest.faults["nothing"].model_copy(update={"kind": "placebo"})
    manifest = run.manifest.model_copy(update={"faults": {"nothing": placebo}})
    summary = analyse(replace(run, manifest=manifest)).summary
    assert (summary.attribution[0].verdict, summary.valid, summary.verdict) == (
        "blamed",
        False,
        "inconclusive",
    )
    assert summary.headline.startswith("The placebo nothing was blamed on api")
    assert "raised" not in summary.headline


@pytest.mark.parametrize(("controls", "blocks"), [(1, 6), (2, 4), (3, 3)])
def test_the_blocks_needed_follow_from_the_controls_in_each(controls, blocks):
    faults = {"slow": Fault(scale=2), "placebo": Fault()}
    summary, rows = judged(faults, controls=controls, blocks=blocks)
    assert (rows["slow"].verdict, summary.valid) == ("blamed", True)
    assert rows["slow"].p_value == pytest.approx(2 * (controls + 1) ** -blocks)
    assert rows["slow"].effect == pytest.approx(1, abs=0.1)
    summary, rows = judged(faults, controls=controls, blocks=blocks - 1)
    assert (rows["slow"].verdict, rows["slow"].p_value) == ("inconclusive", None)
    assert f"needs at least {blocks}" in summary.headline


def without(run, unwanted):
    windows = tuple(window for window in run.manifest.windows if window not in unwanted)
    return replace(run, manifest=run.manifest.model_copy(update={"windows": windows}))


def test_uneven_blocks_take_the_commonest_number_of_controls():
    run = simulate({"api": QUIET}, {"slow": Fault(scale=2)}, controls=3, blocks=40, window_s=0.1, washout_s=0)
    controls = [window for window in run.manifest.windows if not window.faults]
    schedule = PlayedSchedule.of(without(run, [controls[1], *controls[: 3 * 25 : 3]]))
    blocks = schedule.blocks(Contrast("slow"))
    assert [(block[0].block, len(block)) for block in blocks] == [(number, 3) for number in range(1, 40)]
    kept = {controls.index(window) % 3 for block in blocks[24:] for window in block[1:]}
    assert kept == {0, 1, 2}


def test_one_fault_can_be_the_baseline_of_another():
    schedule = PlayedSchedule.of(simulate({"api": QUIET}, {"old": Fault(), "new": Fault()}))
    blocks = schedule.blocks(Contrast("new", baseline="old"))
    assert [[window.condition for window in block] for block in blocks] == [["new", "old"]] * 8


def test_blocks_with_no_control_make_no_valid_run():
    summary = analyse(imported(simulate({"api": QUIET}, {"slow": Fault(scale=2)}, controls=0))).summary
    assert (summary.attribution[0].verdict, summary.valid) == ("inconclusive", False)


def test_an_imported_log_is_judged_without_deliveries_or_lag():
    run = simulate({"api": QUIET}, {"slow": Fault(scale=2), "idle": Fault()}, controls=1, blocks=13)
    summary = analyse(imported(run)).summary
    assert [(row.verdict, row.void_blocks) for row in summary.attribution] == [("blamed", 0), ("cleared", 0)]
    assert (summary.valid, summary.own_lag_ms) == (True, {})
    assert "taken on the log's word" in summary.attribution[1].reason


@pytest.mark.parametrize(("add_ms", "verdict", "percentile"), [(1.8, "cleared", 99), (10, "blamed", 50)])
def test_a_slower_median_alone_is_blamed_only_if_it_is_much_slower(add_ms, verdict, percentile):
    run = simulate({"api": Unary()}, {"slow": Fault(add_ms=add_ms)}, blocks=12)
    alike_tails = run.requests.latency_ms.where(run.requests.index % 20 > 0, 500.0)
    (row,) = analyse(
        replace(run, request_columns=run.requests.assign(latency_ms=alike_tails))
    ).summary.attribution
    assert (row.verdict, row.percentile) == (verdict, percentile)
