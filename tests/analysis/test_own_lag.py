from dataclasses import replace

import pandas as pd

from tailfault.analysis.analyse import analyse
from tests.analysis.simulate import Fault, simulate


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
