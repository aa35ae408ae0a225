import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailfault.analysis.stats.binomial import at_least, upper_bound
from tailfault.analysis.stats.percentiles import distribution, in_order, nearest_rank, rank, select


@pytest.mark.parametrize(
    ("percentile", "count", "expected"),
    [
        (99.9, 1000, 999),
        (99.9, 10_000, 9990),
        (7, 100, 7),
        (99, 101, 100),
        (50, 1, 1),
        (99.99, 10**7, 9_999_000),
    ],
)
def test_a_rank_suffers_no_float_error(percentile, count, expected):
    assert rank(percentile, count) == expected


@given(st.lists(st.floats(0, 1e6) | st.just(math.inf), min_size=1), st.integers(1, 1000))
def test_a_percentile_is_the_least_sample_that_covers_its_share(values, per_mille):
    value = nearest_rank(in_order(np.array([*values, math.nan])), per_mille / 10)
    assert 1000 * sum(each <= value for each in values) >= per_mille * len(values)
    assert 1000 * sum(each < value for each in values) < per_mille * len(values)
    assert select(np.array([math.nan, *values]), per_mille / 10) == value


def test_equal_samples_give_that_value_at_every_percentile():
    found = distribution(np.full(3000, 596.0))
    assert {each.ms for each in found.percentiles.values()} == {found.max_ms} == {596}


@pytest.mark.parametrize(
    ("count", "ms", "rough"), [(298, None, False), (299, 297, True), (999, 990, True), (1000, 990, False)]
)
def test_p99_is_withheld_under_its_floor_and_rough_until_a_thousand(count, ms, rough):
    p99 = distribution(np.arange(1.0, count + 1)).percentiles["p99"]
    assert (p99.ms, p99.rough, p99.censored) == (ms, rough, False)


def test_failures_censor_the_percentiles_that_fall_among_them():
    found = distribution(np.array([10.0] * 90 + [math.inf] * 10))
    assert (found.percentiles["p90"].ms, found.max_ms) == (10, 10)
    assert [name for name, each in found.percentiles.items() if each.censored] == ["p95", "p99", "p99.9"]


def test_one_failure_in_fifty_says_nothing_of_p99():
    assert not distribution(np.array([10.0] * 49 + [math.inf])).percentiles["p99"].censored


def test_no_data_is_null():
    found = distribution(np.array([math.nan]))
    assert (found.count, found.max_ms) == (0, None)
    assert {(each.ms, each.censored) for each in found.percentiles.values()} == {(None, False)}


@given(st.integers(0, 121), st.integers(0, 120), st.integers(0, 100))
def test_the_binomial_tail_matches_exact_arithmetic(events, trials, percent):
    p = Fraction(percent, 100)
    exact = sum(math.comb(trials, k) * p**k * (1 - p) ** (trials - k) for k in range(events, trials + 1))
    assert at_least(events, trials, percent / 100) == pytest.approx(float(exact), abs=1e-10)


@pytest.mark.parametrize(
    ("events", "trials", "bound"), [(0, 299, 0.00997), (1, 10, 0.3942), (5, 5, 1), (0, 10**7, 2.996e-7)]
)
def test_the_upper_bound_of_a_share(events, trials, bound):
    assert upper_bound(events, trials) == pytest.approx(bound, rel=1e-3)
