import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tailfault.analysis.measure.own_lag import could_explain
from tailfault.analysis.stats.blocks import BlockScores, holm, shift
from tailfault.analysis.stats.randomisation import rank_sum_z, shuffle_test

tables = arrays(float, (4, 3), elements=st.integers(1, 5))


def p_by_the_definition(endpoints):
    centred = []
    for table in endpoints:
        ranks = pd.Series(table.ravel()).rank().to_numpy().reshape(table.shape)
        if np.ptp(ranks, axis=1).any():
            centred.append(ranks - ranks.mean(axis=1, keepdims=True))
    if not centred:
        return 1
    t = [
        max(each[range(4), choice].sum() / math.sqrt((each**2).sum() / 3) for each in centred)
        for choice in itertools.product(range(3), repeat=4)
    ]
    return sum(each >= t[0] - 1e-9 for each in t) / len(t)


def p_values(tables, seed=0):
    return [each.p_value for each in shuffle_test([BlockScores(table) for table in tables], seed, tests=1)]


def interval(table):
    return shuffle_test([BlockScores(table, bounds=(table, table))], seed=0, tests=1)[0].interval


@given(tables, tables)
def test_max_t_matches_its_definition(first, second):
    assert min(p_values([first, second])) == pytest.approx(p_by_the_definition([first, second]))


def test_over_every_possible_shuffle_no_more_than_alpha_reject():
    endpoints = np.random.default_rng(1).lognormal(size=(2, 5, 3))
    found = []
    for choice in itertools.product(range(3), repeat=5):
        order = (np.array(choice)[:, None] + np.arange(3)) % 3
        found.append(min(p_values([np.take_along_axis(each, order, 1) for each in endpoints])))
    assert 0.03 < np.mean(np.array(found) <= 0.05) <= 0.05


@pytest.mark.parametrize(("blocks", "p_value"), [(8, 3**-8), (20, 1 / 10_000)])
def test_the_least_p(blocks, p_value):
    table = np.tile([2.0, 1.0, 1.0], (blocks, 1))
    assert p_values([table], seed=7) == [pytest.approx(p_value)]


def test_a_void_block_is_as_if_it_had_never_been():
    table = np.random.default_rng(2).normal(size=(6, 3))
    voided = np.vstack([table, [[np.nan, 9, 9]]])
    assert p_values([voided]) == pytest.approx(p_values([table]))


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])


@pytest.mark.parametrize("blocks", [8, 12, 40])
def test_the_interval_ends_where_the_test_changes_its_mind(blocks):
    table = np.random.default_rng(3).normal(size=(blocks, 3)) + np.array([2, 0, 0])
    low, high = interval(table)
    assert low < shift(table) < high
    for sign, limit in ((1, low), (-1, high)):
        outside, inside = (table - np.array([limit - sign * step, 0, 0]) for step in (0.03, -0.03))
        assert p_values([sign * outside])[0] <= 0.025 < p_values([sign * inside])[0]


def test_three_blocks_bound_nothing():
    table = np.tile([2.0, 1.0, 1.0], (3, 1))
    assert interval(table) == (-math.inf, math.inf)


def test_the_rank_sum_counts_a_tie_as_half():
    assert rank_sum_z(np.array([4.0, 5, 6]), np.array([1.0, 2, 3])) == pytest.approx(4.5 / math.sqrt(5.25))
    assert rank_sum_z(np.array([1, np.inf]), np.array([1, np.inf])) == 0


@given(tables, tables, st.permutations(range(3)))
def test_voiding_by_lag_cannot_tell_which_window_had_the_fault(lag_ms, score_ms, order):
    assert (could_explain(lag_ms, score_ms) == could_explain(lag_ms[:, order], score_ms[:, order])).all()
