"""Telemetry over spans, and binned for drawing."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.telemetry import MAX_BINS, MAX_POINTS, Readings, scrape_gaps, telemetry_lines
from tailfault.analysis.stats.arrays import Span, divide
from tests.analysis.simulate import recorded
from tests.draws import draws


def with_series(run, series):
    frames = [
        pd.DataFrame({"at_s": at_s, "source": source, "series": name, "value": values})
        for (source, name), (at_s, values) in series.items()
    ]
    if not frames:
        return run
    return replace(run, telemetry=pd.concat(frames).astype({"source": "category", "series": "category"}))


def lines_of(series, duration_s=10):
    run = with_series(recorded([5] * 10, rate=10 / duration_s), series)
    return {(line.source, line.series): line for line in telemetry_lines(run, PlayedSchedule.of(run))}


def test_a_gap_is_neither_zero_nor_filled_in():
    readings = Readings("a", "x", np.array([0.0, 1, 2, 8, 9]), np.array([0.0, 4, 2, 50, 51]))
    spans = [Span(0, 2), Span(3, 7), Span(0, 20)]
    np.testing.assert_allclose(readings.rate(spans), [4 / 2, np.nan, 5 / 3])
    np.testing.assert_allclose(readings.mean(spans), [2.5, np.nan, 18.5])
    np.testing.assert_allclose(readings.highest(spans), [4, np.nan, 51])
    assert readings.gaps().tolist() == [[-np.inf, 0], [2, 8], [9, np.inf]]


@settings(max_examples=draws(50), derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 1000), min_size=1, max_size=30), st.integers(1, 9))
def test_a_counters_parts_add_up_to_its_rise(steps, parts):
    readings = Readings("a", "x", np.arange(len(steps) + 1.0), np.cumsum([7.0, *steps]))
    rates = readings.rate(divide(Span(0, len(steps)), parts))
    assert rates.mean() * len(steps) == pytest.approx(sum(steps))


def test_counters_become_rates_and_gauges_keep_their_worst():
    at_s = np.arange(11.0)
    lines = lines_of(
        {
            ("a", "drops"): (at_s, [900, 903, 906, 0, 3, 6, 9, 12, 15, 18, 21]),
            ("a", "queue_ms"): (at_s[[0, 1, 2, 8, 9]], [1 / 3, 0, 5, 0, 0]),
            ("a", "link_up"): (at_s, 0.0),
            ("a", "ecn_marks"): (at_s, 44.0),
            ("a", "backlog_bytes"): (at_s, 0.0),
            ("a", "lag_ms"): (at_s, 3.0),
        }
    )
    assert {series for _, series in lines} == {"drops", "queue_ms", "link_up"}
    assert lines["a", "drops"].values == (3, 3, 0, 3, 3, 3, 3, 3, 3, 3)
    assert lines["a", "queue_ms"].values == (0.3333, 0, 5, None, None, None, None, None, 0, 0)


@pytest.mark.parametrize("sources", [1, 200])
def test_a_days_run_keeps_few_points_and_its_one_spike(sources):
    at_s = np.arange(0, 86_400, 40.0)
    lines = lines_of({(f"n{n}", "queue_ms"): (at_s, 1 + 8.0 * (at_s == 400)) for n in range(sources)}, 86_400)
    assert len(lines) == sources
    assert all(len(line.values) <= MAX_BINS and max(line.values) == 9 for line in lines.values())
    assert sum(len(line.values) for line in lines.values()) <= MAX_POINTS


def test_failed_scrapes_are_counted_in_words():
    series = {("a", "scrape_failed"): ([0, 1, 2], [0, 1, 0]), ("b", "scrape_failed"): ([0, 1], [0, 0])}
    assert list(scrape_gaps(with_series(recorded([5]), series))) == [
        "1 of 3 scrapes of a failed, the first at 1.0 s, so its telemetry has gaps."
    ]
