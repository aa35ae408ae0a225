"""Energy and cost for each token, against sums that can be done by hand."""

from dataclasses import replace

import numpy as np
import pytest

from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.efficiency import efficiency
from tailfault.analysis.measure.totals import measure_workload
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.stats import arrays
from tailfault.store.model import PriceInfo
from tests.analysis.measure.test_telemetry import with_series
from tests.analysis.simulate import Fault, Stream, recorded, simulate, slo

AT_S = np.arange(-0.5, 100, 0.1)


def rows_of(run, watts=(), **price):
    run = with_series(run, {(f"gpu {n}", "power_watts"): each for n, each in enumerate(watts)})
    priced = PriceInfo(currency="USD", **price) if price else None
    run = replace(run, manifest=run.manifest.model_copy(update={"price": priced}))
    schedule = PlayedSchedule.of(run)
    workloads = [MeasuredWorkload.of(run, name, schedule, []) for name in run.manifest.workloads]
    return {row.condition: row for row in efficiency(run, workloads, schedule)}


@pytest.fixture(scope="module")
def steady():
    """10 s of 10 requests a second with 20 tokens each; every other one is too slow."""
    limit = slo("api", "latency", 99, 60)
    return recorded([50, 80] * 50, rate=10, objectives=[limit], output_tokens=20)


def test_the_sums(steady):
    (row,) = rows_of(steady, [(AT_S, 300), (AT_S, 100)], per_hour=3.2, per_kwh=1).values()
    assert (row.output_tokens, row.good_tokens) == (2000, 1000)
    assert (row.mean_watts, row.joules_per_token) == pytest.approx((400, 2))
    assert row.cost_per_million_good_tokens == pytest.approx(10)
    schedule = PlayedSchedule.of(steady)
    assert (
        row.good_tokens
        == 20 * 10 * measure_workload(MeasuredWorkload.of(steady, "api", schedule, []), schedule).goodput_rps
    )


def test_a_short_gap_leaves_out_its_tokens_too(steady):
    row = rows_of(steady, [(AT_S[(AT_S < 3.05) | (AT_S > 3.95)], 400)])[None]
    assert (row.mean_watts, row.joules_per_token) == pytest.approx((400, 2))


def test_power_that_is_mostly_unknown_gives_no_figure(steady):
    row = rows_of(steady, [(AT_S, 300), (AT_S[AT_S < 5], 100)], per_hour=3, per_kwh=1)[None]
    assert (row.mean_watts, row.joules_per_token, row.cost_per_million_good_tokens) == (None, None, None)


def test_nothing_without_tokens_or_without_power_and_price(steady):
    assert rows_of(steady) == {}
    assert rows_of(recorded([50] * 100), [(AT_S, 300)], per_hour=1) == {}


def test_no_good_token_has_no_price():
    run = recorded([80] * 50, rate=10, objectives=[slo("api", "latency", 99, 60)], output_tokens=20)
    assert rows_of(run, per_hour=1)[None].cost_per_million_good_tokens is None


def test_each_condition_has_its_own_power_and_cost():
    run = simulate({"chat": Stream()}, {"cut": Fault(failing=0.6)})
    on = sum((w.start_s <= AT_S) & (w.end_s > AT_S) for w in run.manifest.windows if w.faults)
    rows = rows_of(run, [(AT_S, 300 - 100 * on + np.sin(AT_S))], per_hour=1)
    assert (rows["control"].mean_watts, rows["cut"].mean_watts) == pytest.approx((300, 200), abs=5)
    assert rows["cut"].cost_per_million_good_tokens > 1.3 * rows["control"].cost_per_million_good_tokens

    stale = rows_of(run, [(AT_S, 300 + AT_S // 10)], per_hour=1)
    assert stale[None].joules_per_token > 0 and stale["cut"].joules_per_token is None


def test_long_streams_share_out_their_tokens_and_give_no_condition_a_cost():
    run = simulate({"chat": Stream(length_s=5)}, {"nothing": Fault(add_ms=1)})
    rows = rows_of(run, per_hour=1)
    assert rows["control"].output_tokens == pytest.approx(2 * rows["nothing"].output_tokens, rel=0.1)
    assert rows[None].output_tokens < run.requests.output_tokens.sum()
    assert [name for name, row in rows.items() if row.cost_per_million_good_tokens] == [None]


def test_a_condition_gets_the_part_of_each_stream_that_lay_in_its_windows(monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK", 100)
    run = simulate({"chat": Stream(length_s=3, rate=5)}, {"nothing": Fault()}, blocks=3)
    streams = run.requests
    start_s, end_s = (streams.due_s + streams[each] / 1000 for each in ("ttft_ms", "last_token_ms"))
    windows = [window for window in run.manifest.windows if window.faults]
    inside_s = sum(end_s.clip(w.start_s, w.end_s) - start_s.clip(w.start_s, w.end_s) for w in windows)

    expected = (streams.output_tokens * inside_s / (end_s - start_s)).sum()
    assert rows_of(run, per_hour=1)["nothing"].output_tokens == pytest.approx(expected, rel=0.005)
