import json
import shutil
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from tailfault import api
from tailfault.analysis.analyse import analyse
from tailfault.analysis.model.summary import Summary
from tailfault.errors import BadInput
from tailfault.features.gate.decision import decide
from tailfault.features.gate.entries import Entry, Ruling
from tailfault.features.gate.gate import gate_folder
from tailfault.features.gate.history import read_history, save_entry
from tailfault.store.reader import open_run
from tests.analysis.simulate import Fault, Stream, simulate
from tests.features.gate.nights import night
from tests.store.folders import write_seconds
from tests.store.test_formats import FORMAT_1, SEALED, command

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
    assert "confirmed by a rerun: the p50 latency of api during slow" in tailfault.output
    assert "13 accepted runs" in tailfault.output


def test_the_outputs_agree_and_keep_a_name_as_text(tmp_path, history):
    name = '<script>"a"|\\\x1b[31m'
    folder = saved(tmp_path / "run", night(11, fault=WORSE, name=name))

    gate_folder(folder, history)

    worst = json.loads((folder / "gate.json").read_text())["checks"][0]
    assert (worst["status"], worst["metric"]["condition"]) == ("over", "slow")
    junit = ElementTree.parse(folder / "gate.junit.xml").getroot()
    assert [junit.get(count) for count in ("tests", "failures", "errors")] == ["8", "0", "3"]
    families = text_string_to_metric_families((folder / "gate.openmetrics").read_text())
    medians = (s for family in families for s in family.samples if s.labels.get("percentile", "50") == "50")
    samples = {(s.name, s.labels.get("condition")): s.value for s in medians}
    assert samples["tailfault_gate_exit_code", None] == 3
    assert samples["tailfault_gate_time_seconds", "slow"] == pytest.approx(worst["value"] / 1000)
    assert samples["tailfault_gate_time_limit_seconds", "slow"] == pytest.approx(worst["limit"] / 1000)
    assert "| over | api | slow | typical p99 latency |" in (folder / "gate.md").read_text()
    assert (folder / "gate.html").read_text().count('class="plot"') == 5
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
    (history / "gated" / "cut.json").write_text('{"format": 3}')
    with pytest.raises(BadInput, match="a newer tailfault"):
        read_history(history)


def test_what_is_no_run_or_no_folder_is_named(tmp_path, history):
    with pytest.raises(BadInput, match="nowhere is not a folder with a summary"):
        gate_folder(tmp_path / "nowhere", history)
    with pytest.raises(BadInput, match="is a file"):
        gate_folder(history / "2030" / "night-0", history / "loose.json")


def test_a_run_in_progress_is_said_to_be_running_and_nothing_is_written_into_it(tmp_path, history):
    live, copy = tmp_path / "live", tmp_path / "copy"
    with closing(write_seconds(live, seconds=2)):
        before = contents(live)

        reports = [command("report", live), command("report", live, "--out", copy)]
        with pytest.raises(BadInput, match="is still running"):
            gate_folder(live, history)
        with pytest.raises(BadInput, match="already exists"):
            api.run({"workloads": {"api": {"kind": "http"}}}, live)

        assert contents(live) == before
    for report in reports:
        assert report.exit_code == 0 and "still running" in report.output and "killed" not in report.output
    assert json.loads((copy / "summary.json").read_text())["ending"]["how"] == "running"
    assert "was killed" in command("report", live).output


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_text("{")])
def test_a_history_that_has_lost_its_runs_is_not_green(tmp_path, lose):
    kept, tonight = tmp_path / "kept", saved(tmp_path / "tonight", night(11))
    entries = []
    for day in range(11):
        entries.append(decide(night(day), entries).entry)
        save_entry(kept, entries[-1])
    for entry in entries[:3]:
        lose(kept / "gated" / f"{entry.id}.json")

    decision = gate_folder(tonight, kept)

    assert decision.exit_code == 3 and decision.headline.startswith("Part of the history is lost")
    assert gate_folder(tonight, kept, accept=True).exit_code == 0


def against_release_0_1(tmp_path, **changed):
    """Eleven nights of this scenario, as that release's gate saved them."""
    faults = {"slow": Fault(add_ms=200), "refuse": Fault(failing=0.05)} | changed
    run = simulate({"chat": Stream(rate=4, length_s=6)}, faults, seed=20, window_s=5, washout_s=2)
    history = shutil.copytree(Path(__file__).with_name("history_0_1"), tmp_path / "history")
    decision = gate_folder(saved(tmp_path / "run", analyse(run).summary), history)
    assert (decision.runs, decision.warnings) == (11, ())
    return decision


def test_an_older_history_sets_limits_only_where_its_figures_mean_the_same(tmp_path):
    decision = against_release_0_1(tmp_path)

    checks = {check.metric.name: check for check in decision.checks}
    assert decision.ruling.outcome == "pass"
    assert {name for name, check in checks.items() if check.status == "within"} == {
        *(f"typical p99 TTFT of chat during {condition}" for condition in ("control", "slow")),
        *(
            f"typical p99 longest gap of chat during {condition}"
            for condition in ("control", "slow", "refuse")
        ),
    }
    for name in ("p50 TPOT of chat during control", "failed share of chat during refuse"):
        assert (checks[name].status, checks[name].runs, checks[name].usual) == ("advisory", 0, None)


def test_an_older_history_still_stops_a_regression(tmp_path):
    decision = against_release_0_1(tmp_path, slow=Fault(add_ms=300))

    assert [metric.name for metric in decision.ruling.over] == ["typical p99 TTFT of chat during slow"]


def test_a_run_is_the_same_run_when_a_later_release_judges_it(tmp_path):
    decision = gate_folder(shutil.copytree(SEALED, tmp_path / "run"), tmp_path / "new")

    assert decision.id == "3774f4bf4ce054ce"  # as tailfault 0.1 named it


def test_a_run_whose_id_changed_with_the_ledger_neither_counts_twice_nor_confirms_itself(tmp_path, history):
    tonight = saved(tmp_path / "run", night(11, fault=WORSE))
    first = decide(night(11, fault=WORSE), read_history(history).entries).entry
    save_entry(history, first.model_copy(update={"id": "as-0.1-had-it", "ledger": False}))

    assert [gate_folder(tonight, history).exit_code for _ in range(2)] == [3, 3]
    assert len(read_history(history).entries) == 12


def test_an_older_run_folder_in_the_history_is_judged_anew_and_left_as_it_is(tmp_path):
    folder = shutil.copytree(SEALED, tmp_path / "history" / "night")
    let_in = Entry.of(Summary.model_validate_json((folder / "summary.json").read_bytes()))
    save_entry(folder.parent, let_in.ruled(Ruling(outcome="pass", turn=7)))
    before = contents(folder)

    (entry,) = read_history(folder.parent).entries

    assert entry.readings == Entry.of(analyse(open_run(folder)).summary).readings != let_in.readings
    assert (entry.ruling.turn, entry.accepted, contents(folder)) == (7, False, before)


def test_a_format_1_run_is_gated(tmp_path):
    decision = gate_folder(shutil.copytree(FORMAT_1, tmp_path / "run"), tmp_path / "new")

    assert (decision.exit_code, decision.ruling.outcome, len(decision.checks)) == (1, "slo_failed", 30)
