"""The replay fault: what it makes of a file, and what the probe then measures."""

import gzip
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from pytest import approx

from tailfault.agent.changes import Impair, Queue
from tailfault.faults.replay import Replay, StepSeries
from tests.draws import draws
from tests.faults.test_changes import LINKS, assert_playable

LINK = LINKS[0]
PLAIN = "at_s,delay_ms\n0,10\n0.5,32.5\n1,5\n"


def replay(tmp_path, content, **keys):
    path = tmp_path / "series.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Replay.model_validate({"link": LINK.name, "series": path, **keys})


def delays(fault, window_s):
    return [(start_s, end_s, change.delay_s) for _, change, start_s, end_s in fault.changes(LINK, window_s)]


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        "\ufeffExported series\r\n\r\nAt_S;Delay_MS\r\n0;10\r\n0,5;32,5\r\n1;5",
        gzip.compress(PLAIN.encode(), mtime=0),
        "delay_ms,note,at_s\n5,c,1\n10,a,0\n32.5,b,0.5\n,,0.7\n32.5,,0.8\n",
        "at_s,delay_ms\n1700000000,10\n1700000000.5,32.5\n1700000001,5\n",
        '{"at_s": 0, "delay_ms": 10}\n{"at_s": 0.5, "delay_ms": 32.5}\n{"at_s": 1, "delay_ms": 5}\n',
    ],
)
def test_each_value_holds_until_the_next_however_the_file_was_saved(tmp_path, content):
    assert delays(replay(tmp_path, content), 2) == [(0, 0.5, 0.01), (0.5, 1, 0.0325), (1, 2, 0.005)]


def test_a_window_begins_at_from_and_says_what_it_leaves_out(tmp_path):
    fault = replay(tmp_path, PLAIN, **{"from": "250ms"})

    assert delays(fault, 0.5) == [(0, 0.25, 0.01), (0.25, 0.5, 0.0325)]
    assert "from 250ms to 750ms in each of its windows" in next(fault.notes(LINK, 0.5))
    assert "holds the last value" in next(fault.notes(LINK, 10))
    assert not list(fault.notes(LINK, 1))


@pytest.mark.parametrize(
    ("content", "keys", "complaint"),
    [
        ("at_s,rtt\n0,1\n", {}, "series.csv:1: a series needs the columns at_s and delay_ms or"),
        ("", {}, "series.csv"),
        ("at_s,loss\n", {}, "no rows"),
        ("at_s,loss\n0,\n1,\n", {}, "loss is empty in every row"),
        ("at_s,loss\n0,0\n1,5\n", {}, 'series.csv:3: loss "5" is over 1'),
        ("at_s,delay_ms\n0,-1\n", {}, "is below zero"),
        ("at_s,delay_ms\n0,12ms\n", {}, "is not a number"),
        ("at_s,delay_ms\n0,1\nsoon,1\n", {}, "series.csv:3: at_s"),
        ('at_s,delay_ms\n0,950\n1,"1,250"\n', {}, "between its thousands"),
        (PLAIN, {"from": "2s"}, "past the last row"),
        (PLAIN, {"buffer": "1s"}, "has no rate_mbit"),
    ],
)
def test_a_bad_series_is_refused_with_its_cause(tmp_path, content, keys, complaint):
    with pytest.raises(ValidationError, match=complaint):
        replay(tmp_path, content, **keys)


ROWS = st.lists(
    st.tuples(st.integers(1, 400), st.integers(0, 300), st.sampled_from([0, 0, 0.001, 2, 25_000])),
    min_size=1,
    max_size=30,
)


@settings(max_examples=draws(40))
@given(rows=ROWS, window_s=st.floats(0.1, 5), shortest_s=st.sampled_from([0.02, 0.1, 1]))
def test_merging_keeps_the_mean_and_leaves_no_brief_level(rows, window_s, shortest_s):
    gaps_ms, *values = np.array(rows, float).T
    levels = StepSeries.of(np.append(0, np.cumsum(gaps_ms)[:-1]) / 1e3, np.column_stack(values), 0, window_s)
    merged = levels.no_shorter_than(shortest_s)

    assert merged.edges_s[[0, -1]].tolist() == [0, window_s]
    assert merged.mean() == approx(levels.mean(), abs=1e-3)
    assert len(merged) == 1 or np.diff(merged.edges_s).min() >= shortest_s - 1e-6


@settings(max_examples=draws(40))
@given(rows=ROWS, window_s=st.floats(0.1, 5), link=st.sampled_from(LINKS))
def test_changes_fill_the_window_with_no_gap(tmp_path_factory, rows, window_s, link):
    at_s = np.append(0, np.cumsum([gap_ms for gap_ms, *_ in rows])) / 1e3
    lines = "".join(f"{at},{delay},{rate}\n" for at, (_, delay, rate) in zip(at_s, rows, strict=False))
    fault = replay(tmp_path_factory.mktemp("series"), "at_s,delay_ms,rate_mbit\n" + lines)
    changes = fault.changes(link, window_s)

    assert_playable(fault, link, window_s)
    assert len(changes) <= fault.most_changes(link, window_s)
    for kind in (Impair, Queue):
        spans = [(start_s, end_s) for _, change, start_s, end_s in changes if isinstance(change, kind)]
        assert (spans[0][0], spans[-1][1]) == (0, window_s)
        assert all(earlier[1] == later[0] for earlier, later in pairwise(spans))


def play(bench, tmp_path, content, window_s, **options):
    (tmp_path / "series.csv").write_text(content)
    played = bench.play({"kind": "replay", "series": tmp_path / "series.csv"}, window_s=window_s, **options)
    played.assert_confirmed_and_contained()
    return played.echoes


def test_a_delay_is_followed_up_and_down_in_order(two_site, tmp_path):
    echoes = play(two_site, tmp_path, "at_s,delay_ms\n0,30\n0.5,120\n1,0\n1.5,60\n", 2)

    measured_ms = [echoes.between(at_s + 0.2, at_s + 0.45).forward_ms for at_s in (0, 0.5, 1, 1.5)]
    assert measured_ms == approx([30, 120, 0, 60], abs=10)
    numbers = [reply[0] for reply in echoes.between(0, 1.8).replies]
    assert numbers == sorted(numbers)
    assert echoes.loss == 0 and echoes.between(0, 2).reverse_ms < 5


def test_loss_is_followed(two_site, tmp_path):
    echoes = play(two_site, tmp_path, "at_s,loss\n0,1\n0.5,0\n1,0.5\n", 2)

    assert (echoes.between(0.15, 0.45).loss, echoes.between(0.65, 0.95).loss) == (1, 0)
    assert echoes.between(1.15, 1.95).loss == approx(0.5, abs=0.2)


def test_a_rate_is_followed_and_a_stall_queues(two_site, tmp_path):
    series = "at_s,rate_mbit\n0,1\n0.8,20\n1.3,0\n1.8,20\n"
    echoes = play(two_site, tmp_path, series, 2.3, pings=[{"size": 1208}])

    # The probe offers 2 Mbit/s, so at half of that a packet waits for as long as the cap has been on.
    assert echoes.between(0.25, 0.35).forward_ms == approx(280, abs=110)
    assert echoes.between(1.1, 1.25).forward_ms < 15
    assert echoes.between(1.45, 1.55).forward_ms == approx(320, abs=110)
    assert echoes.between(2.05, 2.25).forward_ms < 15
    assert echoes.loss == 0
