"""What another tool did not record of its own sending is unknown."""

from dataclasses import replace

import numpy as np
import pytest

from tailfault.analysis.analyse import analyse
from tailfault.reports.hlog import hlog_lines
from tailfault.store.model import Origin
from tests.analysis.simulate import Fault, Stream, Unary, simulate, slo


@pytest.mark.parametrize("workload", [Unary(), Stream()])
def test_a_run_with_no_lag_plan_or_telemetry_is_judged_on_its_requests(workload):
    objectives = [slo("api", "latency", 50, 100, during=("slow",))]
    run = simulate({"api": workload}, {"slow": Fault(add_ms=300)}, objectives=objectives)
    origin = Origin(tool="k6", requests_file="k6.csv", faults_file="faults.csv", randomised=True)
    guessed = {"api": run.manifest.workloads["api"].model_copy(update={"planned": 10**6})}
    imported = replace(
        run,
        manifest=run.manifest.model_copy(update={"origin": origin, "workloads": guessed}),
        request_columns=run.requests.assign(lag_ms=np.nan, source=np.nan),
        gap_columns=run.gaps[:0],
        telemetry=run.telemetry[:0],
        deliveries=(),
    )

    summary = analyse(imported).summary

    result = summary.workloads["api"]
    assert (result.send_lag.count, result.send_lag.max_ms, summary.own_lag_ms) == (0, None, {})
    assert result.achieved_rps == pytest.approx(workload.rate, rel=0.01)
    assert not any("fell behind" in warning for warning in summary.warnings)
    assert (summary.attribution[0].verdict, summary.slos[0].verdict) == ("blamed", "fail")
    assert list(hlog_lines(imported)) == list(hlog_lines(run))
