import json
import shutil
from xml.etree import ElementTree

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from tailfault.errors import BadInput
from tailfault.experiments.gate import gate_folder
from tailfault.experiments.gate_history import read_history
from tests.analysis.nights import night
from tests.analysis.simulate import Fault
from tests.store.test_formats import FORMAT_1

WORSE = Fault(add_ms=100)


def saved(folder, summary):
    folder.mkdir(parents=True)
    (folder / "summary.json").write_text(summary.model_dump_json())
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def history(tmp_path):
    folder = tmp_path / "history"
    for day in range(10):
        saved(folder / "2030" / f"night-{day}", night(day))
    (folder / "loose.json").write_text(night(10).model_dump_json(indent=1), "utf-8-sig", newline="\r\n")
    return folder


def test_jobs_at_once_all_join_the_history_and_a_rerun_confirms(tailfault, tmp_path, history):
    folders = [saved(tmp_path / f"run-{day}", night(day)) for day in (11, 12)]

    jobs = [tailfault.start("gate", folder, "--history", history) for folder in (*folders, folders[0])]

    assert [tailfault.finish(job) for job in jobs] == [0, 0, 0]
    assert len(list((history / "gated").iterdir())) == 2
    moved = shutil.copytree(history, tmp_path / "restored", copy_function=shutil.copyfile)
    assert gate_folder(saved(tmp_path / "first", night(13, fault=WORSE)), moved).exit_code == 3
    assert tailfault("gate", saved(tmp_path / "rerun", night(14, fault=WORSE)), "--history", moved) == 1
    assert "confirmed by two runs: the p99 latency of api during slow" in tailfault.output
    assert "13 accepted runs" in tailfault.output


def test_the_outputs_agree_and_keep_a_name_as_text(tmp_path, history):
    name = '<script>"a"|\\\x1b[31m'
    folder = saved(tmp_path / "run", night(11, fault=WORSE, name=name))

    gate_folder(folder, history)

    worst = json.loads((folder / "gate.json").read_text())["checks"][0]
    assert (worst["status"], worst["metric"]["condition"]) == ("over", "slow")
    junit = ElementTree.parse(folder / "gate.junit.xml").getroot()
    assert [junit.get(count) for count in ("tests", "failures", "errors")] == ["5", "0", "2"]
    families = text_string_to_metric_families((folder / "gate.openmetrics").read_text())
    samples = {(s.name, s.labels.get("condition")): s.value for family in families for s in family.samples}
    assert samples["tailfault_gate_exit_code", None] == 3
    assert samples["tailfault_gate_time_seconds", "slow"] == pytest.approx(worst["value"] / 1000)
    assert samples["tailfault_gate_time_limit_seconds", "slow"] == pytest.approx(worst["limit"] / 1000)
    assert "| over | api | slow | p99 latency |" in (folder / "gate.md").read_text()
    assert (folder / "gate.html").read_text().count('class="plot"') == 2
    for output in ("gate.md", "gate.html"):
        assert '<script>"a"' not in (folder / output).read_text()


def test_a_dry_run_and_a_refusal_change_nothing(tmp_path, history):
    before, other = contents(history), saved(tmp_path / "other", night(12, load=3))

    assert gate_folder(saved(tmp_path / "run", night(11, fault=WORSE)), history, dry_run=True).exit_code == 3
    with pytest.raises(BadInput, match="load: 3x in this run"):
        gate_folder(other, history)

    assert contents(history) == before
    assert [path.name for path in other.iterdir()] == ["summary.json"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_run_that_was_over_is_not_accepted_by_lying_in_the_history(history, dry_run):
    assert (
        gate_folder(saved(history / "tonight", night(11, fault=WORSE)), history, dry_run=dry_run).runs == 11
    )
    shutil.rmtree(history / "gated", ignore_errors=True)

    assert sum(entry.accepted for entry in read_history(history).entries) == 11


def test_damage_is_a_warning_but_a_newer_format_is_refused(history):
    (history / "gated").mkdir()
    (history / "gated" / "..left-by-a-killed-job.part").write_text("{")
    (history / "gated" / "cut.json").write_text('{"format": 1, "id"')
    (history / "2030" / "night-0" / "summary.json").write_text("[]")

    found = read_history(history)

    assert len(found.entries) == 10
    assert [warning.split()[5] for warning in found.warnings] == [
        "gated/cut.json",
        "2030/night-0/summary.json",
    ]
    (history / "gated" / "cut.json").write_text('{"format": 2}')
    with pytest.raises(BadInput, match="a newer tailfault"):
        read_history(history)


def test_what_is_no_run_or_no_folder_is_named(tmp_path, history):
    with pytest.raises(BadInput, match="nowhere is not a folder with a summary"):
        gate_folder(tmp_path / "nowhere", history)
    with pytest.raises(BadInput, match="is a file"):
        gate_folder(history / "2030" / "night-0", history / "loose.json")


def test_a_format_1_run_is_gated(tmp_path):
    decision = gate_folder(shutil.copytree(FORMAT_1, tmp_path / "run"), tmp_path / "new")

    assert (decision.exit_code, decision.ruling.outcome, len(decision.checks)) == (1, "slo_failed", 14)
