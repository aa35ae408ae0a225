import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailfault.analysis.stats.betting import betting_test
from tailfault.analysis.stats.blocks import BlockScores, together


def bet(table):
    return betting_test([BlockScores(table, (table, table))])[0]


@given(st.integers(0, 2**32), st.integers(2, 4), st.floats(0.001, 10))
def test_a_block_pays_one_on_average_over_its_shuffles(seed, width, spread):
    scores = np.random.default_rng(seed).normal(0, spread, width)
    payouts = [bet(np.roll(scores, turn)[None]).wealth[0] for turn in range(width)]
    assert np.mean(payouts) == pytest.approx(1)


def test_reading_it_after_every_block_keeps_its_error_rate():
    random = np.random.default_rng(0)
    drifting = random.standard_t(2, (400, 100, 3)) / 10 + random.normal(0, 1, (400, 100, 1))
    assert np.mean([betting_test([BlockScores(table)])[0].p_value <= 0.05 for table in drifting]) <= 0.05


def test_its_intervals_hold_the_truth_and_narrow():
    tables = np.random.default_rng(1).normal(0, 0.1, (100, 40, 3)) + np.array([0.3, 0, 0])
    low, high = np.transpose([bet(table).interval for table in tables])
    assert np.mean((low <= 0.3) & (high >= 0.3)) >= 0.93
    assert np.median(high - low) < 0.15


def test_later_blocks_take_no_finding_back():
    won = np.tile([1.0, 0, 0], (7, 1))
    assert bet(np.vstack([won, -won])).p_value == bet(won).p_value < 0.002


def test_ties_and_missing_blocks_show_nothing():
    for table in (np.zeros((9, 3)), np.full((9, 3), np.nan), np.empty((0, 3))):
        assert bet(table).p_value == pytest.approx(1)
    assert bet(np.array([[1.0, 0, 0]] * 3)).interval == (-math.inf, math.inf)


def test_endpoints_share_one_unit_of_wealth():
    won, tied = BlockScores(np.tile([1.0, 0, 0], (7, 1))), BlockScores(np.zeros((7, 3)))
    alone = together(betting_test([won]))
    assert together(betting_test([won, won])) == pytest.approx(alone)
    assert together(betting_test([won, tied])) == pytest.approx(2 * alone, rel=0.01)
