"""Run folders and scenarios that format 1 saved. Later releases must open them, unedited.

`format_1_sealed` and `format_1_killed` are as `tailfault run` left them, less the reports and the reserve.
"""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tailfault.cli.app import app
from tailfault.scenario.plan import make_plan
from tailfault.scenario.saved_run import open_scenario
from tailfault.store.reader import read_manifest

FORMAT_1 = Path(__file__).with_name("format_1")
SEALED, KILLED = (FORMAT_1.with_name(f"format_1_{kind}") for kind in ("sealed", "killed"))


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def reported(folder, copy):
    assert command("report", folder, "--out", copy).exit_code == 0
    return json.loads((copy / "summary.json").read_text())


def test_a_report_ends_on_one_screen_unless_it_is_verbose(tmp_path):
    brief = command("report", FORMAT_1, "--out", tmp_path / "run").output
    full = command("report", tmp_path / "run", "-v").output
    assert len(brief.splitlines()) <= 30 < len(full.splitlines())
    assert brief.endswith(f"report.html\nIn full: tailfault report {tmp_path / 'run'} --verbose\n")
    assert "95% interval" in full and "--verbose" not in full


def counts_and_medians(summary):
    return {
        name: (
            each["scheduled"],
            each["ok"],
            round(each["metrics"]["latency"]["percentiles"]["p50"]["ms"], 2),
        )
        for name, each in summary["workloads"].items()
    }


def test_a_format_1_run_and_its_scenario_open(tailfault):
    shutil.copytree(FORMAT_1, tailfault.out)

    assert tailfault("report", tailfault.out) == 0
    assert tailfault("plan", tailfault.out / "scenario.yaml") == 0

    summary = tailfault.summary
    assert summary["verdict"] == "fail"
    assert [row["verdict"] for row in summary["attribution"]] == ["blamed"] * 3
    assert [each["scheduled"] for each in summary["workloads"].values()] == [280, 140, 140]
    assert summary["pipelines"][0]["hit"] == ["auth", "search"]


def test_a_sealed_run_gives_its_figures(tmp_path):
    summary = reported(SEALED, tmp_path / "new")

    assert (summary["verdict"], summary["valid"]) == ("fail", True)
    assert counts_and_medians(summary) == {
        "cameras": (440, 440, 20.14),
        "chat": (165, 165, 54.57),
        "rag": (110, 110, 3.27),
    }
    (blamed,) = [row for row in summary["attribution"] if row["verdict"] == "blamed"]
    assert (blamed["workload"], blamed["fault"]) == ("cameras", "slow")
    assert (blamed["control_ms"], blamed["fault_ms"]) == pytest.approx((23.42, 503.83), abs=0.01)
    failed = [slo["value"] for slo in summary["slos"] if slo["verdict"] == "fail"]
    assert failed == pytest.approx([260.491, 0.7], abs=0.001)
    assert {row["mitigation"] for row in summary["comparisons"]} == {"hedging"}


def test_a_killed_run_gives_its_figures(tmp_path):
    summary = reported(KILLED, tmp_path / "new")

    assert (summary["verdict"], summary["ending"]["how"]) == ("inconclusive", "killed")
    assert "3.3 of its 60 s" in summary["headline"]
    assert counts_and_medians(summary) == {
        "cameras": (32, 32, 19.89),
        "chat": (13, 13, 67.69),
        "health": (16, 16, 0.8),
    }
    assert [row["fault"] for row in summary["attribution"] if row["verdict"] == "coincided"] == ["slow"] * 3


@pytest.mark.parametrize(("folder", "planned"), [(SEALED, [440, 165, 110]), (KILLED, [600, 240, 300])])
def test_a_saved_scenario_plans_the_run_that_it_was(folder, planned):
    shown = json.loads(command("plan", folder, "--json").stdout)
    assert [each["planned"] for each in shown["workloads"].values()] == planned

    plan, manifest = make_plan(open_scenario(folder, False).scenario, shown["seed"]), read_manifest(folder)
    assert (plan.schedule.windows, plan.objectives) == (manifest.windows, manifest.objectives)
