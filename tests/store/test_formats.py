"""A run folder and a scenario that format 1 saved. Later releases must open them, unedited."""

import shutil
from pathlib import Path

FORMAT_1 = Path(__file__).with_name("format_1")


def test_a_format_1_run_and_its_scenario_open(tailfault):
    shutil.copytree(FORMAT_1, tailfault.out)

    assert tailfault("report", tailfault.out) == 0
    assert tailfault("plan", tailfault.out / "scenario.yaml") == 0

    summary = tailfault.summary
    assert summary["verdict"] == "fail"
    assert [row["verdict"] for row in summary["attribution"]] == ["blamed"] * 3
    assert [each["scheduled"] for each in summary["workloads"].values()] == [280, 140, 140]
    assert summary["pipelines"][0]["hit"] == ["auth", "search"]
