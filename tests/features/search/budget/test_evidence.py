"""Judging a level and choosing the next, on tallies and on simulated runs whose truth is known."""

import math
from dataclasses import replace
from statistics import mean, median

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.features.budget_trials import SERVICES, growing_share, trials, wrongly_decided
from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.stats.arrays import within
from tailfault.features.search import tallies as why
from tailfault.features.search.budget.evidence import PILOT, LadderEvidence
from tailfault.features.search.budget.ladder import (
    Guess,
    Ladder,
    bracket,
    deciding_rungs,
    is_settled,
    next_rungs,
)
from tailfault.features.search.levels import LevelFinding, WindowTally, judge, together
from tailfault.features.search.meter import OWN_LAG
from tests.analysis.simulate import Cameras, Fault, Stream, Unary, simulate, slo
from tests.draws import draws

HOLDS, BREAKS = LevelFinding("holds", 2), LevelFinding("breaks", 2)
LASTING = why.Levels(lasting=True, added_s=0, wait_s=0.5, answer_s=0)


def windows(*over, samples=100):
    """Three to a round."""
    return [WindowTally(place // 3, samples, count) for place, count in enumerate(over)]


@pytest.mark.parametrize(
    ("tallies", "standing", "confirmed"),
    [
        (windows(0, 0, 0, samples=119), "holds", False),
        (windows(0, 0, 0, 0, 1, 0, samples=130), "holds", True),
        (windows(0, 0, 0, samples=118), "promising", False),
        (windows(30), "failing", False),
        (windows(0, 0, samples=5000), "promising", False),
        (windows(0, 0, 0, 0, 0, 100), "undecided", False),
        (windows(1, 1, 1, 1, 1, 1), "undecided", False),
        (windows(30, 40, 20), "breaks", False),
        (windows(30, 40, 20, 35, 25, 30), "breaks", True),
        (windows(90, 90, 90, 0, 0, 0), "breaks", False),
        ([replace(each, void="why") for each in windows(0, 0, 0, 0)], "undecided", False),
        ([replace(each, stalled=True) for each in windows(0, 0, 0, 0)], "undecided", False),
        ([*windows(0, 0, 0, 0), *[WindowTally(0, 0, 0, "why")] * 5], "promising", False),
    ],
)
def test_a_level_is_judged_by_its_windows(tallies, standing, confirmed):
    finding = judge(tallies, 0.01)

    assert (finding.standing, finding.confirmed) == (standing, confirmed)


def test_a_level_at_its_limit_is_seldom_decided_however_often_it_is_read():
    assert max(wrongly_decided(100, windows=25).values()) <= 0.05


def test_a_limit_of_no_failure_breaks_on_two_windows_and_not_on_one():
    standings = [judge(windows(*over), 0).standing for over in [(0, 0, 0), (0, 0, 1), (0, 1, 1)]]

    assert standings == ["holds", "undecided", "breaks"]


def test_a_workload_holds_only_if_all_of_its_limits_do():
    assert together([HOLDS, LevelFinding("holds", 1)]) == LevelFinding("holds", 1)
    assert together([HOLDS, LevelFinding("promising", 2)]).standing == "promising"
    assert together([HOLDS, LevelFinding("breaks", 1), BREAKS]) == BREAKS


def test_the_bracket_is_the_first_confirmed_cliff():
    assert bracket({1: HOLDS, 2: LevelFinding("breaks", 1), 3: HOLDS, 5: BREAKS, 8: HOLDS, 9: BREAKS}) == (
        3,
        5,
    )


@settings(max_examples=draws(30))
@given(st.floats(0.5, 2000), st.floats(0.01, 1), st.booleans(), st.sampled_from([1, 6]))
def test_without_noise_any_cliff_is_bracketed(cliff, precision, falling, at_once):
    ladder = Ladder.between(*((1000, 1) if falling else (1, 1000)), precision, climb=3)
    breaking = [level < cliff if falling else level > cliff for level in ladder.levels]
    findings = {}
    for _ in range(30):
        for rung in next_rungs(ladder, [findings])[:at_once]:
            rounds = findings[rung].rounds + 1 if rung in findings else 1
            findings[rung] = LevelFinding("breaks" if breaking[rung] else "holds", rounds)

    holds, breaks = bracket(findings)

    assert is_settled(ladder, findings)
    assert (holds is None, breaks is None) == (all(breaking), not any(breaking))
    assert None in (holds, breaks) or ladder.width(holds, breaks) <= precision + 1e-9


@pytest.mark.parametrize("guess", [Guess(-5, -1), Guess(30, 31), Guess(2, math.inf), Guess(5000, 6000)])
def test_a_wrong_guess_only_costs_rounds(guess):
    ladder, findings = Ladder.between(1, 1000, 0.1, climb=3), {}
    for _ in range(10):
        for rung in next_rungs(ladder, [findings], guesses=[guess]):
            rounds = findings[rung].rounds + 1 if rung in findings else 1
            findings[rung] = LevelFinding("breaks" if ladder.levels[rung] > 100 else "holds", rounds)

    assert is_settled(ladder, findings)


@pytest.mark.parametrize(("calm_worst_ms", "safe_s"), [(100, 0.1), (900, 0.078)])
def test_a_guess_allows_for_the_few_requests_that_meet_a_delay_twice(calm_worst_ms, safe_s):
    ladder = Ladder((0.001, 0.25), precision=0.1, climb=3)
    evidence, calm_ms = LadderEvidence(None, ladder, [slo("chat", "ttft", 95.0, 300)]), np.full(40, 65.0)
    calm_ms[-1] = calm_worst_ms
    evidence.add(PILOT, 0, WindowTally(1, 40, 0, ms=calm_ms))
    evidence.add(1, 0, WindowTally(2, 40, 40, ms=calm_ms + ([250] * 39 + [500])))

    assert evidence.guessed_delays("chat", "ttft") == pytest.approx((safe_s, 0.235), abs=0.001)


def test_a_level_that_only_looks_good_does_not_displace_one_whose_hold_is_awaited():
    ladder, promising = Ladder.between(1, 1000, 0.1, climb=3), LevelFinding("promising", 1)
    findings = {5: promising, 10: promising, 20: promising, 30: LevelFinding("failing", 0), 40: BREAKS}

    assert deciding_rungs(ladder, findings, awaited={10}) == {10, 20, 30}


def test_nothing_from_the_ceiling_up_is_tried():
    ladder = Ladder.between(1, 1000, 0.1, climb=3)

    assert max(next_rungs(ladder, [{0: HOLDS, 40: LevelFinding("breaks", 1)}], ceiling=40)) < 40


def test_under_noise_the_bracket_holds_the_cliff_and_is_narrow():
    found = trials(SERVICES["sharp, with drift and hiccups"], 60)

    assert mean(trial.covers for trial in found) >= 0.9
    assert median(trial.width for trial in found) <= 0.1


def test_a_gradual_cliff_gets_a_wide_bracket_and_not_a_wrong_one():
    assert mean(trial.covers for trial in trials(SERVICES["gradual, as with loss"], 40)) >= 0.95


def counted(fault, workload=None, limit_ms=100):
    objective = slo("api", "latency", 99.0, limit_ms)
    run = simulate({"api": workload or Unary(rate=100)}, {"level": fault}, blocks=4)
    schedule = PlayedSchedule.of(run)
    found = why.count_round(1, schedule, why.workloads_of(run, schedule), [objective], LASTING)
    return [each.tally for each in found if each.condition == "level"]


@pytest.mark.parametrize(
    ("fault", "standing", "void"),
    [
        (Fault(add_ms=20), "holds", None),
        (Fault(add_ms=120), "breaks", None),
        (Fault(failing=0.2), "breaks", None),
        (Fault(add_ms=20, unconfirmed=(0, 1, 2, 3)), "undecided", why.UNCONFIRMED),
        (Fault(add_ms=20, only=()), "undecided", why.UNTOUCHED),
        (Fault(lag_ms=120), "undecided", OWN_LAG),
    ],
)
def test_only_windows_that_speak_of_the_service_count(fault, standing, void):
    tallies = counted(fault)

    assert (judge(tallies, 0.01).standing, {tally.void for tally in tallies}) == (standing, {void})


def test_a_level_is_not_broken_by_what_broke_its_controls():
    assert {tally.void for tally in counted(Fault(add_ms=1), limit_ms=14)} <= {why.BAD_CONTROLS, why.BACKLOG}


def test_a_harsh_level_that_outlasts_its_washout_does_not_break_the_mild_one_after_it():
    faults = {"mild": Fault(add_ms=5), "harsh": Fault(add_ms=300, lingers_s=1.5)}
    run = simulate({"api": Unary(rate=100)}, faults, blocks=10)
    schedule, objectives = PlayedSchedule.of(run), [slo("api", "latency", 99.0, 100)]

    found = why.count_round(1, schedule, why.workloads_of(run, schedule), objectives, LASTING)

    mild = [each.tally for each in found if each.condition == "mild"]
    assert why.BACKLOG in {tally.void for tally in mild}
    assert judge(mild, 0.01).standing == "holds"


@pytest.mark.parametrize(
    ("objective", "fault"),
    [
        (slo("chat", "ttft", 90.0, 200), Fault(add_ms=200)),
        (slo("chat", "max_gap", 90.0, 200), Fault(stall_s=0.4, stall_from_s=0)),
        (slo("chat", "failed", None, 0.1), Fault(failing=0.5)),
    ],
)
def test_limits_on_streams_and_on_shares_are_counted(objective, fault):
    run = simulate({"chat": Stream()}, {"level": fault}, blocks=8, washout_s=1.2)
    schedule = PlayedSchedule.of(run)
    workloads = why.workloads_of(run, schedule)
    levels = replace(LASTING, lasting=not fault.stall_s)

    found = list(why.count_round(1, schedule, workloads, [objective], levels))

    by_condition = [[each.tally for each in found if each.condition == name] for name in ("control", "level")]
    assert [judge(tallies, 0.1).standing for tallies in by_condition] == ["holds", "breaks"]


def test_a_delay_s_first_round_trips_and_the_requests_that_would_outlive_it_are_left_out():
    objective = slo("api", "latency", 99.0, 200)
    run = simulate({"api": Cameras(rate=100)}, {"level": Fault(add_ms=100)}, blocks=1, window_s=2)
    schedule, levels = PlayedSchedule.of(run), replace(LASTING, added_s=0.1)

    found = why.count_round(1, schedule, why.workloads_of(run, schedule), [objective], levels)

    (tally,) = [each.tally for each in found if each.condition == "level"]
    assert tally.samples == pytest.approx(100 * (2 - 3 * 0.1 - 0.2), abs=1)


def test_a_level_on_the_cliff_itself_does_not_hold_up_the_search():
    ladder = Ladder((35.5, 36.5, 37.6, 38.6, 39.7), precision=0.1, climb=3)
    findings = {0: HOLDS, 1: LevelFinding("promising", 3), 3: LevelFinding("undecided", 1), 4: BREAKS}

    assert 3 in next_rungs(ladder, [findings])
    assert is_settled(ladder, findings | {3: BREAKS})


def test_a_level_that_was_growing_holds_only_by_the_rounds_after_that():
    tallies = windows(*[0] * 12, samples=120)
    tallies[3:6] = [replace(each, growing=True) for each in tallies[3:6]]

    assert [judge(tallies[:count], 0.01) for count in (6, 9, 12)] == [("undecided", 0), ("holds", 1), HOLDS]


def test_a_batch_near_saturation_is_seen_to_grow_and_a_steady_one_seldom():
    assert (growing_share(0.25, 12), growing_share(1, 6)) == (pytest.approx(0, abs=0.2), 1)


def tallied(run, objective, levels=LASTING):
    schedule = PlayedSchedule.of(run)
    found = why.count_round(1, schedule, why.workloads_of(run, schedule), [objective], levels)
    return [each.tally for each in found if each.condition == "level"]


def test_stalls_count_against_whole_streams_and_not_against_their_many_parts():
    run = simulate(
        {"chat": Stream(length_s=9, gap_ms=200)}, {"level": Fault(add_ms=1)}, blocks=12, warmup_s=10
    )
    lasted_s = run.gaps.until_s - run.gaps.since_s
    on = within(run.gaps.began_s.to_numpy(), PlayedSchedule.of(run).spans("level"))
    # Were the level to stay on, one stream in ten would meet a stall in its 9 s.
    stalls = on & (np.random.default_rng(1).random(len(on)) < lasted_s * 0.105 / 9)
    run = replace(run, gap_columns=run.gaps.assign(gap_ms=run.gaps.gap_ms.mask(stalls, 1200)))

    tallies = tallied(run, slo("chat", "max_gap", 95.0, 1000))

    share = sum(each.over for each in tallies) / sum(each.samples for each in tallies)
    assert share == pytest.approx(0.1, abs=0.04)


def test_streams_that_a_level_cuts_break_its_limit_on_the_first_token():
    chat, cut = Stream(rate=4, length_s=6), Fault(stall_s=0.01, cuts_streams=True)
    run = simulate({"chat": chat}, {"level": cut}, blocks=5, warmup_s=7)

    assert judge(tallied(run, slo("chat", "ttft", 90.0, 300)), 0.1).standing == "breaks"


def test_waits_that_outlive_the_fault_show_no_hold():
    run = simulate({"api": Unary(rate=100, timeout_s=9)}, {"level": Fault(add_ms=900)}, blocks=3, washout_s=2)

    assert {each.void for each in tallied(run, slo("api", "latency", 99.0, 5000))} == {why.CUT_SHORT}
