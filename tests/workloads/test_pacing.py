"""When requests come: each arrival process, and each way to play a trace."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from tailfault.errors import BadInput
from tailfault.workloads.http import Http
from tailfault.workloads.traffic import Grid
from tests.draws import draws

SWITCHBACK = Grid(duration_s=2 + 4 * 3 * 2, warmup_s=2, slot_s=2, window_s=1.5, slots_per_block=3)
BURSTGPT = """\
Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type
100,a,3,ChatGPT,10,1,11,Conversation log
102,,1,GPT-4,0,0,0,API log
110,b,2,ChatGPT,30,3,33,Conversation log
111,a,2,ChatGPT,40,4,44,Conversation log
120,,1,GPT-4,50,5,55,API log
"""
AZURE = "azure/AzureLLMInferenceTrace_code.csv"
MOONCAKE = "mooncake/conversation_trace.first2000.jsonl"
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=draws(60))


def timing(grid, load=1.0, seed=1, **keys):
    return Http.model_validate(keys).timing("name", load, grid, np.random.default_rng(seed))


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "burst.csv").write_text(BURSTGPT)
    return tmp_path / "burst.csv"


@SEEDED
@given(
    arrivals=st.sampled_from(["constant", "poisson", "gamma"]),
    rates=st.tuples(st.integers(0, 200), st.integers(0, 200)).filter(any),
    over_s=st.none() | st.integers(1, 200),
    load=st.sampled_from([0.5, 1, 3]),
    seed=st.integers(0, 1000),
)
def test_requests_follow_a_ramp_times_the_load(arrivals, rates, over_s, load, seed):
    ramp = {"from": f"{rates[0]}/s", "to": f"{rates[1]}/s", "over": over_s and f"{over_s}s"}
    due_s = timing(Grid(100), load, seed, arrivals=arrivals, ramp=ramp).due_s
    assert (np.diff(due_s, prepend=0, append=100) >= 0).all()
    rate = load * np.interp(np.arange(0.005, 100, 0.01), [0, over_s or 100], rates)
    expected = rate.reshape(10, -1).sum(axis=1) * 0.01
    spread = {"constant": 0, "poisson": 1, "gamma": 2}[arrivals]
    counts, _ = np.histogram(due_s, 10, (0, 100))
    assert (np.abs(counts - expected) <= 1.01 + 5 * spread * (np.sqrt(expected) + 1)).all()


@pytest.mark.parametrize("burstiness", [0.1, 0.25, 1, 16])
def test_burstiness_sets_the_spread_of_the_gaps_and_keeps_the_rate(burstiness):
    gaps_s = np.diff(timing(Grid(1000), load=2, rate="100/s", burstiness=burstiness).due_s)
    assert gaps_s.mean() == pytest.approx(1 / 200, rel=0.03)
    assert gaps_s.std() / gaps_s.mean() == pytest.approx(burstiness**-0.5, rel=0.05)


def test_gamma_arrivals_do_not_open_with_a_burst():
    counts = [len(timing(Grid(1), seed=seed, rate="5/s", burstiness=0.05).due_s) for seed in range(1000)]
    assert np.mean(counts) == pytest.approx(5, abs=1)


def test_a_ramp_offers_its_mean_or_the_rate_that_it_holds():
    ramp = {"from": "10/s", "to": "30/s"}
    assert Http(ramp=ramp).rates(2) == (30, 40)
    assert Http(ramp=ramp | {"over": "2s"}).rates(2) == (30, 60)


def test_a_ramp_is_noted_when_it_outlasts_the_warm_up_or_the_run():
    ramp = {"from": "10/s", "to": "30/s"}
    assert "meet different loads" in timing(SWITCHBACK, ramp=ramp).notes[0]
    assert timing(SWITCHBACK, ramp=ramp | {"over": "2s"}).notes == ()
    assert "ends 5 s into a ramp of 10 s, at 20/s" in timing(Grid(5), ramp=ramp | {"over": "10s"}).notes[0]


@pytest.mark.parametrize(
    ("duration_s", "due_s", "said"),
    [
        (11, [0, 1, 5, 5.5, 10], "5 rows take 10 s, and the run plays them all"),
        (10, [0, 1, 5, 5.5], "leaves out the last 1. To play them all, set `schedule: {duration: 11s}`"),
        (30, [0, 1, 5, 5.5, 10], "sends none in its last 20 s"),
    ],
)
def test_a_replay_says_how_it_fits_the_run(trace, duration_s, due_s, said):
    played = timing(Grid(duration_s), load=2, trace=trace, replay="once")
    assert list(played.due_s) == due_s
    assert list(played.rows.prompt_tokens[played.rows.choice]) == [10, 0, 30, 40, 50][: len(due_s)]
    assert said in played.notes[-1]


def test_a_range_is_half_open_and_keeps_its_quiet_ends(trace):
    keys = {"trace": trace, "trace_from": "8s", "trace_to": "20s", "replay": "loop", "peak_window": "2s"}
    played = timing(Grid(24), **keys)
    assert list(played.due_s) == [2, 3, 14, 15]
    assert list(played.rows.output_tokens[played.rows.choice]) == [3, 4, 3, 4]
    assert "holds 2 of the 5 rows" in played.notes[0]
    assert "from 10.0 s in" in played.peak_note
    assert Http(**keys).rates(3) == (1, 0.5)
    with pytest.raises(BadInput, match=r"nothing to play .* is 20 s long"):
        timing(Grid(1), trace=trace, trace_from="1000h")


def test_a_blocks_slots_play_the_same_slice_of_a_loop_but_not_of_a_single_replay(trace):
    played = timing(SWITCHBACK, load=20, trace=trace, replay="loop")
    first, second = (played.due_s[(played.due_s >= at) & (played.due_s < at + 2)] - at for at in (2, 4))
    assert len(first) == 10
    assert first == pytest.approx(second)
    assert "different traffic" in timing(SWITCHBACK, trace=trace, replay="once").notes[-1]


def test_failed_rows_are_said_whether_played_or_skipped(trace):
    played = timing(Grid(21), trace=trace, replay="once")
    assert "in 1 of 5 rows of burst.csv, first at line 3. They are played" in played.notes[0]
    assert list(played.rows.sessions[[0, 3]]) == [0, 0]
    assert len(set(played.rows.sessions)) == 4
    skipped = timing(Grid(21), trace=trace, replay="once", failed_rows="skip")
    assert list(skipped.due_s) == [0, 10, 11, 20]
    assert skipped.notes[0].endswith("They are left out.")


@pytest.mark.parametrize("replay", ["peak", "once", "loop"])
def test_a_run_too_short_for_a_request_still_has_a_row(trace, replay):
    assert timing(Grid(1e-6), trace=trace, trace_from="1s", replay=replay).rows.count >= 1


@pytest.mark.parametrize(
    ("file", "rows", "span_s", "peaks", "tokens"),
    [
        (AZURE, 8819, 3435.948, [72, 41.5, 12.05], [1469, 7436, 7437]),
        (MOONCAKE, 2000, 669, [19, 5.7, 3.92], [7963, 98_812, 123_192]),
    ],
)
def test_public_traces_give_their_known_counts_and_peaks(shared, file, rows, span_s, peaks, tokens):
    path = shared / "data" / file
    played = timing(Grid(4000), trace=path, replay="once")
    assert (len(played.due_s), round(played.due_s[-1], 3)) == (rows, span_s)
    assert list(np.percentile(played.rows.prompt_tokens, [50, 99, 100], method="inverted_cdf")) == tokens
    found = [Http(trace=path, peak_window=window).rates(1).peak_rps for window in ("1s", "10s", "60s")]
    assert found == pytest.approx(peaks, abs=0.005)
    assert Http(trace=path, replay="once").rates(1).offered_rps == pytest.approx(rows / span_s)


def test_mooncakes_blocks_fill_its_prompts(shared):
    played = timing(Grid(60), trace=shared / "data" / MOONCAKE)
    assert list(np.diff(played.rows.prefix_blocks.offsets)) == list(np.ceil(played.rows.prompt_tokens / 512))
    assert "235 rows played share" in " ".join(played.notes)
    assert "block_tokens" not in " ".join(played.notes)
    assert "don't add up" in timing(Grid(60), trace=shared / "data" / MOONCAKE, block_tokens=16).notes[-1]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"trace": __file__, "ramp": {"from": 0, "to": "1/s"}}, "both `trace` and `ramp`"),
        ({"rate": "1/s", "ramp": {"from": 0, "to": "1/s"}}, "both `rate` and `ramp`"),
        ({"ramp": {"from": 0, "to": 0}}, "sends nothing"),
        ({"arrivals": "poisson", "burstiness": 0.5}, "shapes gamma arrivals"),
        ({"replay": "once"}, "goes with a `trace`"),
        ({"trace": __file__, "trace_from": "2s", "trace_to": "2s"}, "later than `trace_from`"),
    ],
)
def test_keys_that_disagree_are_refused(keys, said):
    with pytest.raises(ValidationError, match=said):
        Http.model_validate(keys)


def test_every_source_of_times_has_a_limit(trace):
    for keys in ({"ramp": {"from": 0, "to": "1/s"}}, {"trace": trace, "replay": "loop"}):
        with pytest.raises(BadInput, match="over the limit"):
            timing(Grid(10), load=1e9, **keys)


def test_saved_settings_read_back(trace):
    cut = {"trace": trace, "trace_from": "900h", "trace_columns": {"time": "ts"}, "time_unit": "ms"}
    for workload in (Http(**cut), Http(ramp={"from": 0, "to": "9/min", "over": "1m"}, burstiness=2)):
        saved = workload.redacted()
        assert Http.model_validate(saved).redacted() == saved
