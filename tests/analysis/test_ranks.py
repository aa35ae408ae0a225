import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tailfault.analysis.measure.own_lag import could_explain
from tailfault.analysis.stats.randomisation import Redraws, holm, lower_limit, max_t, shift, upper_limit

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


@given(tables, tables)
def test_max_t_matches_its_definition(first, second):
    assert min(max_t([first, second], Redraws.of(4, 0))) == pytest.approx(
        p_by_the_definition([first, second])
    )


def test_over_every_possible_shuffle_no_more_than_alpha_reject():
    endpoints = np.random.default_rng(1).lognormal(size=(2, 5, 3))
    redraws = Redraws.of(5, 0)
    p_values = []
    for choice in itertools.product(range(3), repeat=5):
        order = (np.array(choice)[:, None] + np.arange(3)) % 3
        p_values.append(min(max_t([np.take_along_axis(each, order, 1) for each in endpoints], redraws)))
    assert 0.03 < np.mean(np.array(p_values) <= 0.05) <= 0.05


@pytest.mark.parametrize(("blocks", "p_value"), [(8, 3**-8), (20, 1 / 10_000)])
def test_the_least_p(blocks, p_value):
    table = np.tile([2.0, 1.0, 1.0], (blocks, 1))
    assert max_t([table], Redraws.of(blocks, 7)) == [pytest.approx(p_value)]


def test_a_void_block_is_as_if_it_had_never_been():
    table = np.random.default_rng(2).normal(size=(6, 3))
    voided = np.vstack([table, [[np.nan, 9, 9]]])
    assert max_t([voided], Redraws.of(7, 0)) == pytest.approx(max_t([table], Redraws.of(6, 0)))


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])


@pytest.mark.parametrize("blocks", [8, 12, 40])
def test_the_interval_ends_where_the_test_changes_its_mind(blocks):
    table = np.random.default_rng(3).normal(size=(blocks, 3)) + np.array([2, 0, 0])
    redraws = Redraws.of(blocks, 0)
    low, high = lower_limit(table, redraws), upper_limit(table, redraws)
    assert low < shift(table) < high
    for sign, limit in ((1, low), (-1, high)):
        outside, inside = (table - np.array([limit - sign * step, 0, 0]) for step in (0.03, -0.03))
        assert max_t([sign * outside], redraws)[0] <= 0.025 < max_t([sign * inside], redraws)[0]


def test_three_blocks_bound_nothing():
    table = np.tile([2.0, 1.0, 1.0], (3, 1))
    assert (lower_limit(table, Redraws.of(3, 0)), upper_limit(table, Redraws.of(3, 0))) == (
        -math.inf,
        math.inf,
    )


@given(tables, tables, st.permutations(range(3)))
def test_voiding_by_lag_cannot_tell_which_window_had_the_fault(lag_ms, score_ms, order):
    assert (could_explain(lag_ms, score_ms) == could_explain(lag_ms[:, order], score_ms[:, order])).all()
