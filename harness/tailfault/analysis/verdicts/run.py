"""Decides the run's verdict. A blamed or inconclusive fault changes nothing.

`cli.report.judge_folder` turns the verdict into the exit code.
"""

from collections.abc import Sequence

from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.findings import Comparison
from tailfault.analysis.model.measurements import Verdict
from tailfault.analysis.model.summary import SloResult
from tailfault.analysis.verdicts.validity import Flaw
from tailfault.store.model import Manifest


def run_verdict(
    manifest: Manifest,
    workloads: Sequence[MeasuredWorkload],
    slos: Sequence[SloResult],
    comparisons: Sequence[Comparison],
    flaws: Sequence[Flaw],
) -> Verdict:
    """`flaws` are what `validity` found to make the run invalid."""
    if any(slo.verdict == "fail" for slo in slos):
        return "fail"
    if any(workload.stoppage and workload.stoppage.for_good for workload in workloads):
        return "fail"
    if manifest.fail_if_worse and any(row.build and row.verdict == "worse" for row in comparisons):
        return "fail"
    if flaws or any(slo.verdict == "inconclusive" for slo in slos):
        return "inconclusive"
    return "pass"
