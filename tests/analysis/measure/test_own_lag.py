from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tailfault.analysis.analyse import analyse
from tailfault.analysis.measure.own_lag import charge_ms, less_charge
from tests.analysis.simulate import Fault, Unary, simulate


def test_one_late_worker_among_several_voids_the_blocks_that_it_could_explain():
    run = simulate(faults={"slow": Fault(lag_ms=80)})
    workers = [
        run.telemetry.assign(source="generator 1", value=0.1),
        run.telemetry.assign(source="generator 2"),
        run.telemetry.assign(source="generator 3", value=0.2),
    ]
    summary = analyse(replace(run, telemetry=pd.concat(workers))).summary
    assert summary.attribution[0].verdict == "invalid"
    assert [summary.own_lag_ms[f"generator {number}"] for number in (1, 2, 3)] == [0.1, 80, 0.2]
    assert any("80 ms late (generator 2)" in warning for warning in summary.warnings)


def shaky(faults):
    run = simulate({"api": Unary(service_ms=1.5, path_ms=18)}, faults, hiccups_ms=(2, 15))
    summary = analyse(run).summary
    return summary, {row.fault: row for row in summary.attribution}


def test_hiccups_that_ignore_the_schedule_void_nothing():
    summary, rows = shaky({"slow": Fault(scale=2), "placebo": Fault()})
    assert (summary.valid, rows["slow"].verdict) == (True, "blamed")
    assert (rows["placebo"].verdict, rows["placebo"].void_blocks) == ("cleared", 0)


@pytest.mark.parametrize("fault", [Fault(lag_ms=15), Fault(hiccups=30)])
def test_lag_that_follows_a_fault_is_seen_among_hiccups(fault):
    _, rows = shaky({"flood": fault})
    assert rows["flood"].verdict == "invalid"


def test_only_lag_that_the_baselines_were_spared_is_charged():
    worst_ms = np.array([[10.0, 10, 10], [1, 9, 9], [7, 1, 3], [10, 10, 10]])
    lasting_ms = np.array([[2.0, 2, 2], [1, 3, 3], [2, 1, 1], [9, 2, 2]])
    charge = charge_ms(worst_ms, lasting_ms)
    assert charge.tolist() == [1, 1, 10, 14]
    net_ms = np.exp(less_charge(np.log(np.full((4, 3), 12.0)), charge))
    assert net_ms == pytest.approx(np.array([[ms, 12, 12] for ms in (11, 11, 2, 0)]), abs=1e-3)


def test_failures_that_our_lag_excuses_in_most_blocks_clear_nothing():
    quiet = Unary(service_ms=0.3, path_ms=30, timeout_s=0.3)
    run = simulate({"api": quiet}, {"it": Fault()}, blocks=13, builds={"new": 1})
    windows = [window for window in run.manifest.windows if window.condition in ("it", "control on new")]
    failed = run.requests.index.isin(run.requests.due_s.searchsorted([each.start_s for each in windows]))
    paused = run.telemetry.index.isin(run.telemetry.at_s.searchsorted([each.end_s - 0.2 for each in windows]))
    run.requests["outcome"] = run.requests.outcome.astype(str).mask(failed, "timeout").astype("category")
    run.telemetry["value"] = run.telemetry.value.mask(paused, 200)

    summary = analyse(run).summary

    build = next(row for row in summary.comparisons if row.before.condition == "control")
    for row in (*summary.attribution, build):
        assert (row.verdict, row.endpoint, row.void_blocks) == ("inconclusive", "failed", 13)
        assert "own lag could explain the failures" in row.reason
