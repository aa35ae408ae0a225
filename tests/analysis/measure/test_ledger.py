"""Harm is charged to the condition that caused it, however many windows a stream crosses."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tailfault.analysis.analyse import analyse
from tailfault.reports.run_report import report_junit
from tailfault.reports.sections.faults import fault_rows
from tests.analysis.simulate import Fault, Fix, Stream, Unary, recorded, simulate, slo
from tests.draws import draws

CHAT = Stream(rate=6, length_s=2.5, longest_s=12.5)
"""Answers of 100 to 500 tokens."""
WINDOW_S = 2
FITTED = {"window_s": 10, "washout_s": 3.3}
"""What a scenario with no schedule gets at these rates."""
HARMS = {
    "stall": (Fault(stall_s=0.8), ("max_gap", 99, 400)),
    "slow tokens": (Fault(pace=2), ("tpot", 90, 35)),
    "late first token": (Fault(add_ms=400), ("ttft", 90, 300)),
    "cut streams": (Fault(stall_s=0.01, stall_from_s=1, cuts_streams=True), ("failed", None, 0.01)),
    "refusals": (Fault(failing=0.3), ("failed", None, 0.01)),
}


def summary_of(workload, faults=None, limit=None, **options):
    objectives = [slo("api", *limit, during=("control", *(faults or ())))] if limit else []
    return analyse(simulate({"api": workload}, faults, objectives=objectives, **options)).summary


def verdicts(summary):
    return {each.condition: each.verdict for each in summary.slos}


def pooled(summary, condition, metric, percentile="p99"):
    return summary.workloads["api"].conditions[condition].metrics[metric].percentiles[percentile].ms


def row_of(summary, fault):
    return next(row for row in summary.attribution if row.fault == fault)


@pytest.mark.parametrize("harm", HARMS)
@settings(max_examples=draws(10), derandomize=True, deadline=None, phases=[Phase.generate])
@given(seed=st.integers(0, 10**6), log_windows=st.floats(-1, 1), shuffled=st.booleans())
def test_harm_fails_its_own_conditions_slo_and_no_other(harm, seed, log_windows, shuffled):
    fault, limit = HARMS[harm]
    workload = Stream(rate=25, length_s=WINDOW_S * 10**log_windows, timeout_s=120)
    timeline = [(name, 4 * at, 4 * at + WINDOW_S) for at, name in enumerate(["harm", "placebo"] * 8, 3)]
    schedule = {} if shuffled else {"timeline": timeline, "duration_s": 85}

    summary = summary_of(
        workload, {"harm": fault, "placebo": Fault()}, limit, seed=seed, window_s=WINDOW_S, **schedule
    )

    assert verdicts(summary) == {"control": "pass", "harm": "fail", "placebo": "pass"}
    assert summary.verdict == "fail"


def test_a_flap_in_a_timeline_breaks_a_limit_on_stalls():
    chat, flap = Stream(rate=20, length_s=5), {"flap": Fault(stall_s=3.5, stall_from_s=0)}
    summary = summary_of(chat, flap, ("max_gap", 99, 1000), duration_s=45, timeline=[("flap", 22, 40)])

    assert verdicts(summary) == {"control": "pass", "flap": "fail"}
    assert summary.slos[1].value == pytest.approx(3500, rel=0.02)


@pytest.mark.parametrize("length_s", [5, 15])
@pytest.mark.parametrize(
    ("fault", "endpoint"), [(Fault(stall_s=3.2, stall_from_s=0.5), "max_gap"), (Fault(pace=2), "tpot")]
)
def test_a_timelines_row_leads_with_what_the_fault_did(fault, endpoint, length_s):
    summary = summary_of(CHAT, {"it": fault}, duration_s=90, timeline=[("it", 40, 40 + length_s)])
    assert (row_of(summary, "it").verdict, row_of(summary, "it").endpoint) == ("coincided", endpoint)


def test_a_flaps_stalls_are_the_flaps_in_the_table_and_the_plot():
    run = simulate({"api": CHAT}, {"flap": Fault(stall_s=0.65), "placebo": Fault()})
    analysis = analyse(run)
    summary, row = analysis.summary, row_of(analysis.summary, "flap")

    assert (row.verdict, row.endpoint) == ("blamed", "max_gap")
    assert pooled(summary, "flap", "max_gap") == pytest.approx(row.fault_ms, rel=0.02)
    assert row.fault_ms == pytest.approx(680, rel=0.03)
    assert max(pooled(summary, name, "max_gap") for name in ("control", "placebo")) < 40
    longest_ms = {each.condition: max(each.ms) for each in analysis.tails if each.metric == "max_gap"}
    assert longest_ms["control"] < 40 < 650 < longest_ms["flap"]


def test_streams_that_a_dying_replica_cuts_fail_under_its_fault():
    dies = {"dies": Fault(stall_s=0.01, stall_from_s=0, cuts_streams=True)}
    summary = summary_of(
        Stream(rate=4, length_s=8), dies, ("failed", None, 0.01), duration_s=90, timeline=[("dies", 40, 50)]
    )

    cut = summary.workloads["api"].conditions["dies"].failed
    assert cut == summary.workloads["api"].failed > 20
    assert verdicts(summary) == {"control": "pass", "dies": "fail"}
    (row,) = fault_rows(summary)
    assert row.figures.endpoint == "failed share" and row.figures.faulted == row.failed


@pytest.mark.parametrize("washout_s", [0.5, 4])
def test_answers_longer_than_the_window_pass_no_limit_that_the_fault_breaks(washout_s):
    slow = {"slow": Fault(add_ms=500, on_answers=True)}
    summary = summary_of(
        Unary(rate=20, path_ms=3000, timeout_s=10),
        slow,
        ("latency", 50, 3300),
        window_s=1,
        washout_s=washout_s,
    )

    control, under = summary.slos
    assert control.verdict != "fail" and (pooled(summary, "control", "latency", "p50") or 0) < 3100
    assert under.verdict == "inconclusive" and "needs windows of" in under.reason
    assert row_of(summary, "slow").verdict != "cleared"


def test_a_whole_answer_limit_on_long_streams_says_what_window_it_needs():
    short = summary_of(CHAT, {"slow": Fault(pace=2)}, ("latency", 50, 60_000))
    assert verdicts(short)["slow"] == "inconclusive" and "needs windows of" in short.slos[1].reason

    chat = Stream(rate=6, length_s=3)
    long = summary_of(chat, {"slow": Fault(pace=2)}, ("latency", 50, 4000), window_s=20, washout_s=4)
    assert verdicts(long) == {"control": "pass", "slow": "fail"}


@pytest.mark.parametrize(
    "beside", [{"builds": {"new": 1}}, {"fixes": {"standby": Fix(kind="failover", extra=0)}}]
)
def test_cut_streams_are_the_faults_wherever_they_were_sent(beside):
    cut = {"cut": Fault(stall_s=0.01, stall_from_s=0.01, cuts_streams=True)}
    summary = summary_of(CHAT, cut, **FITTED, **beside)

    api = summary.workloads["api"]
    under_it = sum(each.failed for name, each in api.conditions.items() if name.startswith("cut"))
    assert under_it == api.failed and 0.35 < row_of(summary, "cut").fault_failed_share < 0.55
    assert (summary.verdict, summary.valid) == ("pass", True)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("fault", "limit"),
    [(Fault(add_ms=500, lingers_s=4.5), ("ttft", 95, 300)), (Fault(pace=2, lingers_s=6), ("tpot", 95, 35))],
)
def test_harm_that_outlasts_the_washout_is_still_the_faults(fault, limit, seed):
    summary = summary_of(CHAT, {"harm": fault, "placebo": Fault()}, limit, seed=seed, **FITTED)
    assert verdicts(summary) == {"control": "pass", "harm": "fail", "placebo": "pass"}


def test_a_placebo_takes_none_of_the_harm_that_lingers_into_its_window():
    faults = {"slow": Fault(pace=2, lingers_s=20), "placebo": Fault()}
    timeline = [("slow", 40, 70), ("placebo", 73, 90)]
    summary = summary_of(
        Stream(rate=6, length_s=5), faults, ("latency", 95, 7000), duration_s=130, timeline=timeline
    )
    assert verdicts(summary) == {"control": "pass", "slow": "fail", "placebo": "inconclusive"}
    assert row_of(summary, "placebo").verdict != "coincided"


def test_a_streams_stall_is_not_thinned_out_by_the_other_windows_that_it_crosses():
    objectives = [slo("api", "max_gap", 99, 1000)]
    chat = Stream(rate=6, length_s=10, longest_s=15)
    run = simulate({"api": chat}, {"mild": Fault(add_ms=1)}, objectives=objectives, **FITTED)
    one_in_fifty = run.gaps[run.gaps.due_s.isin(run.requests.due_s[::50])].sample(frac=1, random_state=1)
    stalled = run.gaps.index.isin(one_in_fifty.drop_duplicates("due_s").index)

    (result,) = analyse(
        replace(run, gap_columns=run.gaps.assign(gap_ms=run.gaps.gap_ms.mask(stalled, 2000)))
    ).summary.slos

    assert result.verdict == "fail" and "streams stalled for longer" in result.reason


def test_answers_that_were_under_way_when_a_fault_struck_can_break_its_limit():
    stall, timeline = {"stall": Fault(stall_s=2, stall_from_s=0)}, [("stall", 40, 80)]
    summary = summary_of(
        Stream(rate=6, length_s=10), stall, ("latency", 95, 11_500), duration_s=100, timeline=timeline
    )
    assert verdicts(summary) == {"control": "pass", "stall": "fail"}


def test_long_answers_that_live_through_a_fault_do_not_thin_out_its_refusals():
    summary = summary_of(Unary(rate=6, path_ms=8000, timeout_s=60), {"no": Fault(failing=1)}, window_s=4)
    assert row_of(summary, "no").fault_failed_share == 1


@pytest.mark.parametrize("timeline", [[("dies", 30, 69)], [("dies", 30, 35), ("mild", 35, 70)]])
def test_a_server_that_was_never_seen_to_recover_does_not_pass(timeline):
    faults = {"dies": Fault(failing=1, lingers_s=99), "mild": Fault(add_ms=1)}
    summary = summary_of(Stream(rate=2, length_s=5), faults, duration_s=70, timeline=timeline, washout_s=1)
    assert summary.verdict == "inconclusive" and "stopped answering api at 30" in summary.headline


@pytest.mark.parametrize("seed", range(6))
def test_an_outage_that_let_go_before_may_end_a_run(seed):
    summary = summary_of(Unary(rate=4), {"outage": Fault(failing=1)}, window_s=3, washout_s=0.1, seed=seed)
    assert summary.verdict == "pass"


def test_a_burst_of_refusals_has_one_failed_share():
    summary = summary_of(
        replace(CHAT, rate=40),
        {"burst": Fault(failing=0.9)},
        ("failed", None, 0.01),
        duration_s=60,
        timeline=[("burst", 30, 35)],
    )

    table = summary.workloads["api"].conditions["burst"]
    assert table.failed / table.judged == summary.slos[1].value == row_of(summary, "burst").fault_failed_share
    assert summary.slos[1].value == pytest.approx(0.9, abs=0.06)
    assert fault_rows(summary)[0].failed in summary.diagnoses[0].explanation


@pytest.mark.parametrize(("timeline", "under"), [([("flap", 33, 38)], "under flap"), (None, "no fault on")])
def test_a_server_that_stops_for_good_fails_a_run_with_no_slos(timeline, under):
    faults = {"flap": Fault(add_ms=1)} if timeline else None
    run = simulate({"api": Unary(rate=20, timeout_s=2)}, faults, duration_s=50, timeline=timeline)
    dead = run.requests.due_s >= 35
    outcome = run.requests.outcome.astype(str).mask(dead, "timeout").astype("category")
    requests = run.requests.assign(outcome=outcome, latency_ms=run.requests.latency_ms.mask(dead, 2000))

    summary = analyse(replace(run, request_columns=requests)).summary

    assert summary.verdict == "fail" and b'failures="1"' in report_junit(summary)
    assert "stopped answering api at 35" in summary.headline and under in summary.headline


@pytest.mark.parametrize("seed", range(3))
def test_harm_to_three_requests_in_a_thousand_is_never_cleared(seed):
    fast, rare = Unary(rate=500, service_ms=0.5, timeout_s=5), {"rare": Fault(add_ms=2000, share=0.003)}
    assert row_of(summary_of(fast, rare, seed=seed), "rare").verdict != "cleared"

    row = row_of(summary_of(fast, rare, seed=seed, window_s=4, washout_s=1), "rare")
    assert (row.verdict, row.percentile, row.fault_ms) == ("blamed", 99.9, pytest.approx(2011, abs=5))


def test_slower_tokens_are_blamed_on_tpot_though_the_longest_gap_stays():
    run = simulate({"api": CHAT}, {"slow": Fault(pace=2), "placebo": Fault()})
    prefill_stalls = run.gaps.assign(gap_ms=np.random.default_rng(1).uniform(300, 310, len(run.gaps)))
    summary = analyse(replace(run, gap_columns=prefill_stalls)).summary

    row = row_of(summary, "slow")
    assert (row.verdict, row.endpoint, row.effect) == ("blamed", "tpot", pytest.approx(1, abs=0.1))
    assert row_of(summary, "placebo").verdict != "blamed"


@pytest.mark.parametrize(("rate", "percentile"), [(6, 95), (20, 99), (100, 99.9)])
def test_a_clearance_names_the_percentile_that_its_sample_speaks_for(rate, percentile):
    summary = summary_of(Stream(rate=rate, service_ms=1), {"placebo": Fault()}, window_s=5)
    assert [row.verdict for row in fault_rows(summary)] == [f"cleared to p{percentile}"]


@pytest.mark.parametrize(("fail_if_worse", "verdict"), [(False, "pass"), (True, "fail")])
def test_a_build_with_slower_tokens_is_worse_and_can_fail_the_run(fail_if_worse, verdict):
    run = simulate({"api": Stream(rate=4, length_s=3, longest_s=15)}, builds={"new": Fault(pace=1.2)})
    manifest = run.manifest.model_copy(update={"fail_if_worse": fail_if_worse})
    summary = analyse(replace(run, manifest=manifest)).summary

    (row,) = summary.comparisons
    assert (row.verdict, row.endpoint, row.effect) == ("worse", "tpot", pytest.approx(0.2, abs=0.03))
    assert summary.verdict == verdict


def test_fail_if_worse_passes_no_run_too_short_to_show_it():
    run = simulate({"api": CHAT}, builds={"new": Fault(pace=2)}, blocks=2)
    manifest = run.manifest.model_copy(update={"fail_if_worse": True})
    summary = analyse(replace(run, manifest=manifest)).summary
    assert summary.verdict == "inconclusive" and "too short to test" in summary.headline


def test_a_saturated_servers_tokens_count_when_they_arrived():
    """It writes 8 tokens a second, and is asked for 16."""
    due_s, done_s = 2.0 * np.arange(10), 4.1 * np.arange(1, 11)
    took_ms = 1000 * (done_s - due_s)
    times = {"ttft_ms": took_ms - 4000, "last_token_ms": took_ms, "tpot_ms": 4000 / 31, "output_tokens": 32}
    summary = analyse(recorded(took_ms, workload=Stream(timeout_s=60), rate=0.5, **times)).summary

    api = summary.workloads["api"]
    assert (api.output_tokens_per_s, api.answered_rps) == pytest.approx((8, 0.2), rel=0.05)
    assert any("fell behind" in warning and "at 41 s" in warning for warning in summary.warnings)


def test_a_timelines_figure_is_called_the_worst_only_if_it_is():
    lossy = {"lossy": Fault(add_ms=240, share=0.03), "delay": Fault(add_ms=30)}
    timeline = [("lossy", 20, 40), ("delay", 20, 40)]
    summary = summary_of(Unary(rate=25), lossy, duration_s=60, timeline=timeline)

    assert {row.figures.endpoint.split()[0] for row in fault_rows(summary)} == {"typical"}


def test_unsent_requests_are_unsent_everywhere():
    run = simulate(
        faults={"slow": Fault(add_ms=20)}, objectives=[slo("api", "failed", None, 0.01, during=("slow",))]
    )
    outcome = run.requests.outcome.astype(str).mask(np.arange(len(run.requests)) % 12 == 0, "not_sent")
    summary = analyse(
        replace(run, request_columns=run.requests.assign(outcome=outcome.astype("category")))
    ).summary

    table = summary.workloads["api"].conditions["slow"]
    assert (table.failed, summary.slos[0].value, summary.attribution[0].fault_failed_share) == (0, 0, 0)
    assert table.unsent / table.scheduled == pytest.approx(1 / 12, abs=0.005)
    assert summary.slos[0].verdict == "inconclusive"


def test_a_limit_on_tpot_does_not_pass_on_the_few_answers_that_show_one():
    run = simulate({"api": CHAT}, duration_s=120, objectives=[slo("api", "tpot", 50, 100)])
    requests = run.requests.assign(tpot_ms=run.requests.tpot_ms.mask(run.requests.due_s < 90))
    gaps = run.gaps.assign(tokens=run.gaps.tokens.mask(run.gaps.due_s < 90))

    assert analyse(run).summary.slos[0].verdict == "pass"
    assert (
        analyse(replace(run, request_columns=requests, gap_columns=gaps)).summary.slos[0].verdict
        == "inconclusive"
    )
