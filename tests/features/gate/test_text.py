"""A user's text stays text in each of a gate's outputs."""

from pathlib import Path

from tailfault.analysis.analyse import analyse
from tailfault.reports.folder import write_reports
from tests.analysis.simulate import Fault, Unary, simulate, slo
from tests.outputs.inspection import BLINK, awkward, faults_in_folder


def test_the_command_that_mends_a_folder_can_be_pasted(inspected):
    folder = Path("run $(id)")
    folder.mkdir()
    (folder / "summary.json").write_text("{")

    assert "`tailfault report 'run $(id)'`" in inspected("gate", folder, "--history", "history")[1]


def test_a_wrong_folder(inspected):
    assert inspected("gate", awkward("folder") + BLINK, "--history", "history")[0] == 2


def test_a_gated_run_and_its_history(inspected, tmp_path):
    api, slow = awkward("api"), awkward("slow")
    out, history = tmp_path / awkward("out"), tmp_path / "history"
    run = simulate(
        {api: Unary()}, {slow: Fault(add_ms=100)}, objectives=[slo(api, "latency", 95, 80, [slow])]
    )
    out.mkdir()
    write_reports(out, run, analyse(run))

    code, output = inspected("gate", out, "--history", history, "--runner", awkward("class"))

    assert code == 1 and awkward("class") in output
    assert faults_in_folder(out) == faults_in_folder(history) == {}
