"""Made-up runs that the scheduler steers, and stalls of our own in made-up runs of either kind."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from tailfault.analysis.analyse import analyse
from tailfault.analysis.standing import standing
from tailfault.scenario.fitting import WindowNeeds
from tailfault.scenario.schedule import Condition, ScheduleSettings, make_schedule
from tailfault.scenario.scheduler import Scheduler
from tests.analysis.simulate import Fault, Fix, Pipeline, Stream, Unary, simulate, slo
from tests.analysis.until_decided import until_decided

QUIET = {"api": Unary(service_ms=1, path_ms=20)}
CHAT = {"api": Stream(rate=4, length_s=3, longest_s=15, timeout_s=120)}
SLOW = {"slow": Fault(add_ms=100)}


def judged(played):
    summary = analyse(played.run).summary
    return summary, {row.fault: row for row in summary.attribution}


def blocks_of(played):
    return Counter(window.condition for window in played.run.manifest.windows)


def stalled(run, *instants_s, ms=2000):
    rows = run.telemetry.index.isin(run.telemetry.at_s.searchsorted(instants_s))
    return replace(run, telemetry=run.telemetry.assign(value=run.telemetry.value.mask(rows, ms)))


def test_a_decided_fault_leaves_and_the_run_ends_when_the_last_is_decided():
    played = until_decided(faults=SLOW | {"placebo": Fault()})
    summary, rows = judged(played)

    assert (rows["slow"].verdict, rows["placebo"].verdict, summary.verdict) == ("blamed", "cleared", "pass")
    assert blocks_of(played)["slow"] < blocks_of(played)["placebo"]
    assert summary.run.duration_s < 120


def test_long_streams_are_cleared_to_p95_and_then_to_what_an_slo_names():
    _, rows = judged(until_decided(CHAT, {"placebo": Fault()}))
    assert rows["placebo"].cleared_to == 95

    limit = slo("api", "ttft", 99, 1000, ("control", "placebo"))
    summary, rows = judged(until_decided(CHAT, {"placebo": Fault()}, objectives=[limit]))
    assert (rows["placebo"].cleared_to, summary.verdict) == (99, "pass")


def test_an_slo_near_its_limit_keeps_its_fault_for_longer():
    def samples(limit_ms):
        played = until_decided(QUIET, SLOW, objectives=[slo("api", "latency", 99, limit_ms, ("slow",))])
        return judged(played)[0].slos[0]

    assert samples(500).samples_to_settle is None
    assert samples(500).samples < 1000 <= samples(samples(500).value).samples


def test_it_stops_at_its_limit_and_says_what_is_undecided():
    summary, rows = judged(until_decided(faults={"placebo": Fault()}, max_duration="12s"))
    assert (rows["placebo"].verdict, summary.run.duration_s <= 12) == ("inconclusive", True)
    assert "max_duration" in rows["placebo"].reason


@pytest.mark.parametrize(
    ("workloads", "fault"),
    [
        (QUIET, Fault(only=())),
        (QUIET, Fault(unconfirmed=range(999))),
        ({"api": Unary(service_ms=7)}, Fault()),
    ],
    ids=["not exercised", "never confirmed", "overloaded"],
)
def test_what_can_never_be_decided_is_given_up_soon(workloads, fault):
    summary, rows = judged(until_decided(workloads, {"it": fault}))
    assert (rows["it"].verdict, summary.valid, summary.run.duration_s < 60) == ("invalid", False, True)


def test_the_schedule_waits_for_a_service_that_is_slow_to_recover():
    played = until_decided(QUIET, {"slow": Fault(add_ms=300, lingers_s=2.5), "other": Fault(add_ms=0.01)})
    summary, rows = judged(played)

    last = [window for window in summary.run.windows if window.condition == "slow"][-1]
    assert last.washout_end_s - last.end_s >= 2.5
    assert (rows["slow"].verdict, rows["other"].verdict, summary.valid) == ("blamed", "cleared", True)


def test_a_steady_run_goes_on_until_its_slo_has_the_samples():
    summary, _ = judged(until_decided(CHAT, objectives=[slo("api", "ttft", 99, 1000)]))
    assert (summary.verdict, 70 < summary.run.duration_s < 130) == ("pass", True)


def test_equal_builds_end_no_different_and_a_fix_plays_beside_its_fault():
    (row,) = judged(until_decided(QUIET, builds={"new": 1}))[0].comparisons
    assert row.verdict == "no_different"

    played = until_decided(QUIET, SLOW, fixes={"fix": Fix(Fault())})
    assert [row.verdict for row in judged(played)[0].comparisons] == ["better"]
    assert blocks_of(played)["slow"] >= blocks_of(played)["slow with fix"]


def test_a_pipeline_goes_on_until_a_stage_is_named():
    played = until_decided({"api": Pipeline()}, {"slow": Fault(add_ms=40, only=("api/model",))})
    assert judged(played)[0].pipelines[0].hit == ("model",)


def test_a_look_sees_only_what_has_settled():
    played = until_decided(CHAT, SLOW)
    early, late = standing(played.at(30)), standing(played.run)
    assert early.horizon_s < 28
    assert (early.conditions["slow"].state, late.conditions["slow"].state) == ("open", "decided")


def test_an_effect_too_small_in_milliseconds_is_cleared_and_a_real_one_is_not():
    fast = {"api": Unary(rate=1000, service_ms=0.15, path_ms=0.3)}
    _, rows = judged(until_decided(fast, {"slight": Fault(scale=1.3), "slow": Fault(add_ms=3)}))

    assert (rows["slight"].verdict, rows["slow"].verdict) == ("cleared", "blamed")
    assert "at most 2 ms on typical p99 latency, which is too little to matter" in rows["slight"].reason


@pytest.mark.parametrize("trouble", ["stall", "unsent"])
def test_one_stall_voids_its_block_and_not_the_run(trouble):
    run = simulate(QUIET, SLOW, objectives=[slo("api", "latency", 99, 200, ("control", "slow"))])
    during = run.requests.due_s.between(21, 22.4)
    if trouble == "stall":
        run = replace(
            stalled(run, 22.4, ms=1000),
            request_columns=run.requests.assign(latency_ms=run.requests.latency_ms.mask(during, 900)),
        )
    else:
        outcome = run.requests.outcome.astype(str).mask(during, "not_sent").astype("category")
        run = replace(run, request_columns=run.requests.assign(outcome=outcome))

    summary = analyse(run).summary

    assert (summary.valid, summary.verdict, summary.attribution[0].verdict) == (True, "pass", "blamed")
    assert 1 <= summary.attribution[0].void_blocks <= 2
    assert any(warning.startswith("Left out as void") for warning in summary.warnings)


def test_stalls_that_keep_happening_make_it_invalid_and_say_what_to_do():
    run = simulate(QUIET, SLOW, objectives=[slo("api", "latency", 99, 50, ("slow",))])
    summary = analyse(stalled(run, *np.arange(1, 50), ms=400)).summary
    assert (summary.valid, summary.verdict) == (False, "inconclusive")
    assert "Add workers" in summary.headline


def test_stalls_that_follow_a_fault_make_it_invalid_though_they_are_few():
    run = simulate(QUIET, {"it": Fault()}, blocks=24)
    own = [window for window in run.manifest.windows if window.condition == "it"]
    (row,) = analyse(stalled(run, *(w.start_s + 0.8 for w in own[::5]), ms=300)).summary.attribution
    assert (row.verdict, "mostly under it" in row.reason) == ("invalid", True)


def test_a_fixed_schedule_plays_again_only_what_was_void():
    conditions = [Condition.of("a"), Condition.of("b")]
    needs = WindowNeeds(workloads=1, slowest_rps=200, request_s=0, longest_fault_s=0)
    scheduler = Scheduler(make_schedule(ScheduleSettings(blocks=8), conditions, needs, 0), conditions, 0)
    planned = scheduler.schedule.windows
    void = {next(window.index for window in planned if window.condition == "a")}

    assert not scheduler.extend()
    assert scheduler.extend(void=void) and not scheduler.extend(void=void)
    added = scheduler.schedule.windows[len(planned) :]
    assert Counter(window.condition for window in added) == {"control": 2, "a": 1}
    assert (added[0].block, added[0].start_s) == (8, planned[-1].washout_end_s)


@pytest.mark.parametrize("seed", range(3))
def test_void_windows_hide_no_failures(seed):
    limit = slo("api", "failed", None, 0.01, ("it",))
    run = simulate(QUIET, {"it": Fault(failing=1, every=8)}, objectives=[limit], seed=seed)
    first = next(window for window in run.manifest.windows if window.condition == "it")

    summary = analyse(stalled(run, first.start_s + 0.8, ms=260)).summary

    assert (summary.verdict, summary.attribution[0].verdict) == ("inconclusive", "inconclusive")
    assert "failed in void time" in summary.slos[0].reason


def test_timeouts_that_our_own_stall_made_fail_nothing():
    run = simulate(QUIET, SLOW, objectives=[slo("api", "failed", None, 0.005, ("control", "slow"))])
    outcome = run.requests.outcome.astype(str).mask(run.requests.due_s.between(21, 21.9), "timeout")
    run = replace(
        stalled(run, 22.4, ms=1400), request_columns=run.requests.assign(outcome=outcome.astype("category"))
    )
    assert analyse(run).summary.verdict == "pass"


@pytest.mark.parametrize("seed", range(3))
def test_rare_harm_is_not_excused_by_the_control_that_it_spills_into(seed):
    rare = {"it": Fault(add_ms=300, every=6, lingers_s=0.3)}
    _, rows = judged(until_decided(QUIET, rare, seed=seed, max_duration="40s"))
    assert rows["it"].verdict != "cleared"
