import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailfault.features.search.shrink.delta_debugging import Candidate, Observation, Search, chance_of_error
from tailfault.features.search.shrink.judging import PlayedEpisode, observe, tallies_of
from tailfault.features.search.tallies import FEW_STREAMS, TOO_LONG
from tests.analysis.simulate import Fault, Stream, Unary, simulate, slo

LOWER = (0.125, 0.25, 0.375, 0.5, 0.75)


def searched(count, breaches, wrong=0.0, void=0.0, seed=0):
    search, lot = Search(count, 1.0), random.Random(seed)
    while wanted := search.next_sets() or (search.shown() and search.next_loads(search.shown()[0], LOWER)):
        assert len({each.load for each in wanted}) == 1
        for candidate in wanted:
            outcome = "breach" if breaches(*candidate) != (lot.random() < wrong) else "no_breach"
            search.trials.add(candidate, Observation("void" if lot.random() < void else outcome))
    return search.found(LOWER)


@given(st.integers(1, 12).flatmap(lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1)))), st.data())
def test_without_noise_it_finds_what_is_needed_and_the_lowest_load(case, data):
    (count, needed), least = case, data.draw(st.sampled_from([*LOWER, 1.0]))
    found = searched(count, lambda episodes, load: needed <= set(episodes) and load >= least)
    assert found == (Candidate(tuple(sorted(needed)), least), True, True)


@given(st.sets(st.frozensets(st.integers(0, 4), min_size=1)))
def test_what_it_calls_minimal_is_so_even_where_one_episode_masks_another(breaching):
    breaching.add(frozenset(range(5)))
    smallest, minimal, _ = searched(5, lambda episodes, _: frozenset(episodes) in breaching)
    kept = frozenset(smallest.episodes)
    assert minimal and kept in breaching
    assert not any(kept - {each} in breaching for each in kept)


@pytest.mark.parametrize(("wrong", "void", "least"), [(0.1, 0.1, 98), (0.2, 0.2, 88)])
def test_it_finds_the_pair_among_six_under_noise(wrong, void, least):
    right = 0
    for seed in range(100):
        pair = tuple(sorted(random.Random(seed).sample(range(6), 2)))
        found = searched(6, lambda episodes, _, pair=pair: set(pair) <= set(episodes), wrong, void, seed)
        right += found.smallest is not None and found.smallest.episodes == pair
    assert right >= least


def test_void_trials_decide_nothing():
    assert searched(6, lambda *_: True, void=1.0).smallest is None


def test_a_void_trial_is_played_again_before_the_search_goes_further():
    search, half = Search(4, 1.0), Candidate((0, 1), 1.0)
    search.trials.add(search.whole, Observation("breach"))
    search.trials.add(Candidate((2, 3), 1.0), Observation("no_breach"))
    search.trials.add(half, Observation("void"))
    assert search.next_sets() == [half]


def test_one_run_never_decides():
    search = Search(2, 1.0)
    for candidate in search.trials.to_decide([search.whole] * 3):
        search.trials.add(candidate, Observation("breach"))
    assert search.shown() is None
    assert chance_of_error(0.1) == pytest.approx(1 / 730)


def outcome(fault, duration_s=12, during=("slow",), on_s=1.0, rate=100):
    objectives = [slo("api", "latency", 99, 100, during)]
    timeline = [("slow", 5, 5 + on_s)]
    run = simulate({"api": Unary(rate=rate)}, {"slow": fault}, duration_s=duration_s, timeline=timeline)
    return observe([PlayedEpisode(0, "slow", 0, opens=True)], tallies_of(run, objectives), objectives).outcome


def test_a_breach_does_not_depend_on_the_quiet_time_around_it():
    assert [outcome(Fault(add_ms=150), duration_s) for duration_s in (7, 120)] == ["breach", "breach"]
    assert [outcome(Fault(add_ms=20), duration_s) for duration_s in (7, 120)] == ["no_breach", "no_breach"]


def test_what_was_not_shown_is_void_and_what_was_not_promised_is_no_breach():
    assert outcome(Fault(add_ms=150, unconfirmed=(0,))) == "void"
    assert outcome(Fault(add_ms=150), on_s=1e-6, rate=1) == "void"
    assert outcome(Fault(add_ms=150), during=("control",)) == "no_breach"


def on_streams(objective, fault, at_s=20):
    """An episode of 1 s among streams of 3-15 s, nearly all of which were due before it."""
    chat = Stream(rate=4, length_s=3, longest_s=15, gap_ms=50)
    run = simulate(
        {"chat": chat}, {"slow": fault}, duration_s=at_s + 1.2, timeline=[("slow", at_s, at_s + 1)]
    )
    objectives = [slo("chat", *objective, ("slow",))]
    return observe([PlayedEpisode(0, "slow", 0, opens=True)], tallies_of(run, objectives), objectives)


@pytest.mark.parametrize(
    ("objective", "harsh", "mild"),
    [
        (("max_gap", 90, 500), Fault(stall_s=0.8), Fault(stall_s=0.2)),
        (("tpot", 90, 75), Fault(pace=2), Fault(pace=1.2)),
        (("ttft", 90, 500), Fault(add_ms=600), Fault(add_ms=200)),
        (("failed", None, 0.05), Fault(stall_s=0.01, cuts_streams=True), Fault(stall_s=0.01)),
    ],
)
def test_an_episode_answers_for_the_streams_that_were_in_flight(objective, harsh, mild):
    assert [on_streams(objective, each).outcome for each in (harsh, mild)] == ["breach", "no_breach"]


def test_a_trial_that_could_not_have_shown_the_harm_is_void():
    assert on_streams(("latency", 90, 20_000), Fault(pace=2))[:2] == ("void", TOO_LONG)
    assert on_streams(("max_gap", 90, 500), Fault(stall_s=0.2), at_s=2)[:2] == ("void", FEW_STREAMS)
